// The frame around everything that queues work on a GPU.
#pragma once

#include <initializer_list>

#include "core/tensor.h"
#include "cuda/capture.h"

namespace slim::cuda {

// Makes the device current, and names its current stream. When it ends, the operands that could be freed or reused
// under that stream are held until it has run what was queued: borrowed memory, host memory, and blocks of other
// streams. Tensors that the operation allocates itself belong to the stream, and need not be listed.
// If the stream is being captured, its graph keeps every operand that was made before the capture.
class Operation {
 public:
  // The first operand gives the device, and all GPU operands must be on it. Null ones are skipped.
  explicit Operation(std::initializer_list<const SlimTensor*> operands);
  explicit Operation(int device)
      : guard_(device),
        stream_(current_stream_of(guard_.index())),
        choice_(stream_.handle, stream_.device),
        capture_(stream_) {}
  ~Operation();
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  Device device() const { return {DeviceType::CUDA, static_cast<int8_t>(stream_.device)}; }
  Stream stream() const { return stream_; }
  void use(const SlimTensor& operand);
  // Waits for the stream, after which nothing needs holding.
  void synchronize();

 private:
  DeviceGuard guard_;
  Stream stream_;
  StreamChoice choice_;  // so that other libraries are asked for their stream only once
  CaptureScope capture_;
  std::vector<StorageRef> held_;
};

// While one lives, this thread's operations on the stream hold no GPU memory: a model's own tensors belong to its
// stream, its weights outlive its calls, and its inputs are held once for the whole call.
class ModelScope {
 public:
  explicit ModelScope(Stream stream);
  ~ModelScope();
  ModelScope(const ModelScope&) = delete;
  ModelScope& operator=(const ModelScope&) = delete;

 private:
  friend class Operation;
  Stream stream_;
  const ModelScope* outer_;
};

}  // namespace slim::cuda
