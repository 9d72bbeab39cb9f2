#include "cuda/streams.h"

#include <algorithm>
#include <array>
#include <list>
#include <mutex>

#include "core/error.h"
#include "cuda/allocator.h"

namespace slim::cuda {
namespace {

struct Hold {
  explicit Hold(int device) : event(device) {}
  Event event;
  std::vector<StorageRef> storages;
};

// A stream finishes its holds in order, so only its oldest needs asking.
struct Queue {
  Stream stream;
  std::list<Hold> holds;
};

struct Shared {
  std::list<Queue> queues;
  std::array<std::list<StorageRef>, kMaxDevices> unfenced;
  std::vector<Stream> own_streams;
};

constinit std::mutex mutex;
Shared& shared() {
  static auto* const all = new Shared;  // never destroyed: CUDA may be gone by then
  return *all;
}

// The caller has the lock.
std::list<Hold>& holds_of(Stream stream) {
  std::list<Queue>& queues = shared().queues;
  const auto found = std::ranges::find(queues, stream, &Queue::stream);
  return (found != queues.end() ? *found : queues.emplace_back(Queue{stream, {}})).holds;
}

// The device's holds that have no fence yet. Those that are left in it go back.
class Unfenced {
 public:
  explicit Unfenced(int device) : all_(shared().unfenced[device]) {
    const std::scoped_lock lock(mutex);
    storages.swap(all_);
  }
  ~Unfenced() {
    const std::scoped_lock lock(mutex);
    all_.splice(all_.end(), storages);
  }
  Unfenced(const Unfenced&) = delete;
  Unfenced& operator=(const Unfenced&) = delete;

  std::list<StorageRef> storages;

 private:
  std::list<StorageRef>& all_;
};

bool has_finished(cudaError_t status, const char* doing) {
  if (status == cudaErrorNotReady) {
    discard(status);
    return false;
  }
  check(status, doing);
  return true;
}

}  // namespace

Event::Event(int device, bool timed) {
  const DeviceGuard guard(device);
  check(api().cudaEventCreateWithFlags(&handle_, timed ? cudaEventDefault : cudaEventDisableTiming), "making an event");
}

void Event::record(Stream stream) {
  const DeviceGuard guard(stream.device);
  check(api().cudaEventRecord(handle_, stream.handle), "recording an event");
}

void Event::record_device(int device) {
  const DeviceGuard guard(device);
  if (api().cuCtxRecordEvent == nullptr) {
    check(api().cudaDeviceSynchronize(), "waiting for the GPU");
    return;
  }
  CUcontext context = nullptr;
  check(api().cuCtxGetCurrent(&context), "asking for the context");
  check(api().cuCtxRecordEvent(context, handle_), "recording an event");
}

void Event::precede(Stream stream) const {
  const DeviceGuard guard(stream.device);
  check(api().cudaStreamWaitEvent(stream.handle, handle_, 0), "ordering two streams");
}

bool Event::done() const {
  const cudaError_t status = api().cudaEventQuery(handle_);
  discard(status);
  return status == cudaSuccess || is_fatal(status);
}

void Event::wait() const noexcept {
  const RelaxedCapture relaxed;
  discard(api().cudaEventSynchronize(handle_));
}

bool Event::query() const { return has_finished(api().cudaEventQuery(handle_), "asking about an event"); }

void Event::synchronize() const {
  check(api().cudaEventSynchronize(handle_), "waiting for an event");
  release_finished();
}

float Event::milliseconds_since(const Event& start) const {
  start.synchronize();
  synchronize();
  float milliseconds = 0;
  check(api().cudaEventElapsedTime(&milliseconds, start.handle_, handle_), "timing two events");
  return milliseconds;
}

cudaStream_t create_stream(int index) {
  const DeviceGuard guard(index);
  const std::scoped_lock lock(mutex);
  std::vector<Stream>& own = shared().own_streams;
  own.reserve(own.size() + 1);
  cudaStream_t stream = nullptr;
  check(api().cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  own.push_back({guard.index(), stream});
  return stream;
}

void destroy_stream(Stream stream) {
  require(stream.handle != nullptr && stream.handle != cudaStreamPerThread, "a default stream cannot be destroyed");
  synchronize(stream);
  device_allocator().forget_stream(stream);
  destroy_idle_stream(stream);
}

void destroy_idle_stream(Stream stream) noexcept {
  const std::scoped_lock lock(mutex);
  std::erase(shared().own_streams, stream);
  discard(api().cudaStreamDestroy(stream.handle));
}

bool is_lasting(Stream stream) {
  const std::scoped_lock lock(mutex);
  return stream.handle == nullptr || std::ranges::count(shared().own_streams, stream) != 0;
}

void wait_for(Stream waiter, Stream other) {
  if (waiter != other) {
    Event event(other.device);
    event.record(other);
    event.precede(waiter);
  }
}

bool is_idle(Stream stream) {
  const DeviceGuard guard(stream.device);
  return has_finished(api().cudaStreamQuery(stream.handle), "asking about a stream");
}

void synchronize(Stream stream) {
  const DeviceGuard guard(stream.device);
  const RelaxedCapture relaxed;
  check(api().cudaStreamSynchronize(stream.handle), "waiting for a stream");
  release_finished();
}

void synchronize_device(int index) {
  const DeviceGuard guard(index);
  if (is_recording() || Graph::is_being_made_here()) {
    fail(ErrorKind::Unsupported, "a CUDA graph cannot capture this call, because it waits for the GPU");
  }
  Unfenced unfenced(guard.index());
  {
    const std::shared_lock lock(Graph::capturing());
    check(api().cudaDeviceSynchronize(), "waiting for the GPU");
  }
  unfenced.storages.clear();
  release_finished();
}

void hold(Stream stream, std::vector<StorageRef> storages) noexcept {
  release_finished();
  try {
    if (const CaptureId capture = capture_of(stream); capture != 0) [[unlikely]] {
      keep_for_graph(capture, storages);
      return;
    }
    std::list<Hold> added;
    added.emplace_back(stream.device).event.record(stream);
    const std::scoped_lock lock(mutex);
    std::list<Hold>& holds = holds_of(stream);
    added.back().storages = std::move(storages);
    holds.splice(holds.end(), added);
  } catch (const std::exception&) {
    try {
      synchronize_device(stream.device);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is lost, and the next call says so
    }
  }
}

void hold_for_device(int device, StorageRef storage) {
  const std::scoped_lock lock(mutex);
  shared().unfenced[device].push_back(std::move(storage));
}

void fence_device(int device) noexcept {
  try {
    Unfenced unfenced(device);
    if (unfenced.storages.empty() || Graph::is_being_made_here()) {
      return;
    }
    if (const std::shared_lock no_capture(Graph::capturing(), std::try_to_lock); no_capture) {
      std::list<Hold> added;
      added.emplace_back(device).event.record_device(device);
      added.back().storages.assign(unfenced.storages.begin(), unfenced.storages.end());
      const std::scoped_lock lock(mutex);
      std::list<Hold>& holds = holds_of({device, cudaStreamLegacy});  // a name that no stream's queue has
      holds.splice(holds.end(), added);
      unfenced.storages.clear();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they stay held until the next fence
  }
}

void release_finished() noexcept {
  if (Graph::is_being_made_here()) {  // a release can run any code, even some that waits for the device
    return;
  }
  release_dead_graphs();
  std::list<Hold> finished;  // dropped after the lock
  const std::scoped_lock lock(mutex);
  if (shared().queues.empty()) {
    return;
  }
  const RelaxedCapture relaxed;
  for (Queue& queue : shared().queues) {
    const auto pending = std::ranges::find_if(queue.holds, [](const Hold& held) { return !held.event.done(); });
    finished.splice(finished.end(), queue.holds, queue.holds.begin(), pending);
  }
  shared().queues.remove_if([](const Queue& queue) { return queue.holds.empty(); });
}

}  // namespace slim::cuda
