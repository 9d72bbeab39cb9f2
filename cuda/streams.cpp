#include "cuda/streams.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "core/error.h"
#include "cuda/allocator.h"

namespace slim::cuda {
namespace {

// Marks what is queued on a stream at the moment when it is made.
class Event {
 public:
  explicit Event(Stream stream) {
    const DeviceGuard guard(stream.device);
    check(api().cudaEventCreateWithFlags(&handle_, cudaEventDisableTiming), "making an event");
    if (const cudaError_t status = api().cudaEventRecord(handle_, stream.handle); status != cudaSuccess) {
      discard(api().cudaEventDestroy(handle_));
      fail_runtime(status, "recording an event");
    }
  }
  ~Event() { discard(api().cudaEventDestroy(handle_)); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  cudaEvent_t handle() const { return handle_; }
  // After a fatal error nothing runs any more, which is as good as done.
  bool done() const {
    const cudaError_t status = api().cudaEventQuery(handle_);
    discard(status);
    return status == cudaSuccess || is_fatal(status);
  }

 private:
  cudaEvent_t handle_ = nullptr;
};

struct Hold {
  explicit Hold(Stream on) : event(on) {}
  Event event;
  std::vector<StorageRef> storages;
};

// A stream finishes its holds in order, so only its oldest needs asking.
struct Queue {
  Stream stream;
  std::list<Hold> holds;
};

constinit std::mutex mutex;
std::list<Queue>& queues() {
  static auto* const all = new std::list<Queue>;  // never destroyed: CUDA may be gone by then
  return *all;
}

}  // namespace

cudaStream_t create_stream(int index) {
  const DeviceGuard guard(index);
  cudaStream_t stream = nullptr;
  check(api().cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return stream;
}

void destroy_stream(Stream stream) {
  require(stream.handle != nullptr && stream.handle != cudaStreamPerThread, "a default stream cannot be destroyed");
  const DeviceGuard guard(stream.device);
  synchronize(stream);
  device_allocator().forget_stream(stream);
  check(api().cudaStreamDestroy(stream.handle), "destroying a stream");
}

void wait_for(Stream waiter, Stream other) {
  if (waiter != other) {
    const Event event(other);
    const DeviceGuard guard(waiter.device);
    check(api().cudaStreamWaitEvent(waiter.handle, event.handle(), 0), "ordering two streams");
  }
}

void synchronize(Stream stream) {
  const DeviceGuard guard(stream.device);
  check(api().cudaStreamSynchronize(stream.handle), "waiting for a stream");
  release_finished();
}

void synchronize_device(int index) {
  const DeviceGuard guard(index);
  check(api().cudaDeviceSynchronize(), "waiting for the GPU");
  release_finished();
}

void hold(Stream stream, std::vector<StorageRef> storages) noexcept {
  release_finished();
  try {
    std::list<Hold> added;
    added.emplace_back(stream);
    const std::scoped_lock lock(mutex);
    auto queue = std::ranges::find(queues(), stream, &Queue::stream);
    if (queue == queues().end()) {
      queue = queues().insert(queue, {stream, {}});
    }
    added.back().storages = std::move(storages);
    queue->holds.splice(queue->holds.end(), added);
  } catch (const std::exception&) {
    try {
      synchronize_device(stream.device);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is lost, and the next call says so
    }
  }
}

void release_finished() noexcept {
  std::list<Hold> finished;  // dropped after the lock
  const std::scoped_lock lock(mutex);
  for (Queue& queue : queues()) {
    const auto pending = std::ranges::find_if(queue.holds, [](const Hold& held) { return !held.event.done(); });
    finished.splice(finished.end(), queue.holds, queue.holds.begin(), pending);
  }
  queues().remove_if([](const Queue& queue) { return queue.holds.empty(); });
}

}  // namespace slim::cuda
