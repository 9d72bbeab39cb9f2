// Order between streams, and keeping memory alive until a stream is done with it.
#pragma once

#include <vector>

#include "core/storage.h"
#include "cuda/guards.h"

namespace slim::cuda {

struct Stream {
  int device;
  cudaStream_t handle;
  bool operator==(const Stream&) const = default;
};
inline Stream current_stream_of(int index) { return {index, current_stream(index)}; }

// A stream that has no implicit order with the default one. Destroying it waits for it.
cudaStream_t create_stream(int index);
void destroy_stream(Stream stream);

// Makes `waiter` wait for what is now queued on `other`. The host does not wait.
void wait_for(Stream waiter, Stream other);
// These make the host wait.
void synchronize(Stream stream);
void synchronize_device(int index);

// Keeps the storages alive until what is now queued on the stream has run. If CUDA refuses an event, it waits.
void hold(Stream stream, std::vector<StorageRef> storages) noexcept;
// Drops the holds whose work is done. That can run any storage's release, so the caller must hold no lock.
void release_finished() noexcept;

}  // namespace slim::cuda
