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

// Marks the work that was queued when it was last recorded; at first, none.
class Event {
 public:
  explicit Event(int device, bool timed = false);
  ~Event() { discard(api().cudaEventDestroy(handle_)); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void record(Stream stream);
  // On all the device's streams, destroyed ones too.
  void record_device(int device);
  // Makes the stream wait for it. The host does not wait.
  void precede(Stream stream) const;
  // After a fatal error nothing runs any more, which is as good as done.
  bool done() const;
  void wait() const noexcept;
  // The same two for a caller, who is told of an error.
  bool query() const;
  void synchronize() const;
  // Waits for both, which must be timed.
  float milliseconds_since(const Event& start) const;

 private:
  cudaEvent_t handle_ = nullptr;
};

// A stream that has no implicit order with the default one. Destroying it waits for it.
cudaStream_t create_stream(int index);
void destroy_stream(Stream stream);
void destroy_idle_stream(Stream stream) noexcept;
// Whether it may be used after the call that named it. Another library's stream may be destroyed by then.
bool is_lasting(Stream stream);

// Makes `waiter` wait for what is now queued on `other`. The host does not wait.
void wait_for(Stream waiter, Stream other);
bool is_idle(Stream stream);
// These make the host wait.
void synchronize(Stream stream);
void synchronize_device(int index);

// Keeps the storages alive until what is now queued on the stream has run, or the graph that captures it is gone. If
// CUDA refuses an event, it waits.
void hold(Stream stream, std::vector<StorageRef> storages) noexcept;
// The same for all the device's streams. It calls no CUDA function: the hold starts to end at the next fence, or ends
// with the next wait for the device.
void hold_for_device(int device, StorageRef storage);
// Not to be called during a capture, which it would ruin.
void fence_device(int device) noexcept;
// Drops the holds whose work is done. That can run any storage's release, so the caller must hold no lock.
void release_finished() noexcept;

}  // namespace slim::cuda
