#include "cuda/allocator.h"

#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/pages.h"
#include "cuda/options.h"

namespace slim::cuda {
namespace {

constexpr size_t kSmallest = 512;
constexpr size_t kSegmentSize = size_t{2} << 20;
constexpr size_t kLargest = size_t{1} << 48;
constexpr int64_t kAlwaysCached = int64_t{256} << 20;

// Eight sizes to each doubling, so that nearby dynamic shapes share blocks.
size_t size_class(size_t nbytes) { return round_up(nbytes, std::max(kSmallest, std::bit_floor(nbytes) / 8)); }

// The default stream is not, while a blocking one is captured.
bool is_usable(Stream stream) {
  cudaStreamCaptureStatus capture{};
  const cudaError_t status = api().cudaStreamIsCapturing(stream.handle, &capture);
  discard(status);
  return status == cudaSuccess;
}

}  // namespace

CudaAllocator::Home CudaAllocator::home_of(Stream stream) const {
  if (pinned_) {
    return {{0, nullptr}, {}, 0};
  }
  return {stream, stream.handle == cudaStreamPerThread ? std::this_thread::get_id() : std::thread::id(),
          capture_of(stream)};
}

CudaAllocator::Pool& CudaAllocator::pool_of(const Home& home) {
  const auto found = std::ranges::find(pools_, home, &Pool::home);
  return found != pools_.end() ? *found : pools_.emplace_back(Pool{home, {}, {}});
}

void* CudaAllocator::allocate(size_t nbytes, int index) {
  const Home home = home_of(pinned_ ? Stream{} : current_stream_of(index));
  // A capture allows no wait, not even the one within cudaFree.
  const bool may_wait = home.capture == 0 && !is_recording();
  const size_t size = caches_memory() ? size_class(std::min(nbytes, kLargest)) : nbytes;
  if (!caches_memory() && may_wait) [[unlikely]] {
    release_finished();
    release_idle_segments();
  }
  if (void* data = take(home, size)) {
    return data;
  }
  if (may_wait && !pinned_) {
    fence_device(home.stream.device);
  }
  release_finished();
  void* data = take(home, size);
  if (data == nullptr && may_wait) {
    const MemoryStats held = stats(home.stream.device);
    release_idle_segments(held.cached_bytes <= 2 * held.peak_bytes + kAlwaysCached);
  }
  data = data != nullptr ? data : grow(home, size);
  if (data == nullptr && may_wait) {
    synchronize_device(pinned_ ? -1 : index);  // which ends the holds
    release_idle_segments();
    data = take(home, size);
    data = data != nullptr ? data : grow(home, size);
  }
  if (const SlimCudaNeighbours* others = neighbours.load(); data == nullptr && may_wait && others != nullptr) {
    data = others->free_idle_memory(pinned_ ? -1 : index) ? grow(home, size) : nullptr;
  }
  if (data == nullptr) {
    fail(ErrorKind::OutOfMemory, pinned_ ? std::string("pinned host memory") : concat("cuda:", index),
         " has no room for ", nbytes, " more bytes; slimtensor's tensors use ",
         stats(home.stream.device).allocated_bytes, " there");
  }
  return data;
}

void* CudaAllocator::take(const Home& home, size_t size) {
  const std::scoped_lock lock(mutex_);
  Pool& pool = pool_of(home);
  const auto fit = pool.free.lower_bound(size);
  if (fit != pool.free.end() && (fit->first == size || (size > kSegmentSize && fit->first <= size + size / 2))) {
    void* data = fit->second;
    Block& block = blocks_.at(data);
    block.node = pool.free.extract(fit);
    return mark_in_use(data, block);
  }
  const auto roomy = std::ranges::find_if(pool.segments, [&](const Segment& s) { return s.size - s.cut >= size; });
  return roomy != pool.segments.end() ? cut(*roomy, size) : nullptr;
}

void* CudaAllocator::cut(Segment& segment, size_t size) {
  void* data = segment.data + segment.cut;
  std::multimap<size_t, void*> entry{{size, data}};
  Block& block =
      blocks_.emplace(data, Block{&segment, size, false, false, {}, entry.extract(entry.begin())}).first->second;
  segment.cut += size;
  return mark_in_use(data, block);
}

void* CudaAllocator::mark_in_use(void* data, Block& block) {
  block.in_use = true;
  ++block.segment->in_use;
  MemoryStats& stats = stats_[block.segment->pool->home.stream.device];
  stats.allocated_bytes += static_cast<int64_t>(block.size);
  stats.cached_bytes -= static_cast<int64_t>(block.size);
  stats.peak_bytes = std::max(stats.peak_bytes, stats.allocated_bytes);
  return data;
}

void* CudaAllocator::grow(const Home& home, size_t size) {
  const int device = home.stream.device;
  std::list<Segment> added{{nullptr, nullptr, size <= kSegmentSize / 2 && caches_memory() ? kSegmentSize : size}};
  Segment& segment = added.front();
  std::list<Pool> spare;  // made now, while a failure loses no memory of CUDA's
  spare.push_back({home, {}, {}});
  segment.data = static_cast<std::byte*>(allocate_from_cuda(segment.size, device));
  if (segment.data == nullptr) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  if (std::ranges::find(pools_, home, &Pool::home) == pools_.end()) {
    pools_.splice(pools_.end(), spare);
  }
  segment.pool = &pool_of(home);
  segment.pool->segments.splice(segment.pool->segments.begin(), added);
  stats_[device].cached_bytes += static_cast<int64_t>(segment.size);
  return cut(segment, size);
}

void* CudaAllocator::allocate_from_cuda(size_t nbytes, int index) const {
  const DeviceGuard guard(pinned_ ? -1 : index);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  const cudaError_t status =
      pinned_ ? api().cudaHostAlloc(&data, nbytes, cudaHostAllocPortable) : api().cudaMalloc(&data, nbytes);
  if (status == cudaErrorMemoryAllocation) {
    discard(status);
    return nullptr;
  }
  check(status, "allocating memory");
  return data;
}

// Both calls wait for the work that may still use the memory.
void CudaAllocator::free_to_cuda(void* data, int index) const noexcept {
  try {
    const DeviceGuard guard(pinned_ ? -1 : index);
    const RelaxedCapture relaxed;
    discard(pinned_ ? api().cudaFreeHost(data) : api().cudaFree(data));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is lost, and its memory with it
  }
}

void CudaAllocator::deallocate(void* data, size_t /*nbytes*/, int /*index*/) noexcept {
  std::vector<Stream> users;
  bool on_any_stream = false;
  int device = 0;
  {
    const std::scoped_lock lock(mutex_);
    Block& block = blocks_.find(data)->second;
    users.swap(block.other_streams);
    on_any_stream = std::exchange(block.on_foreign_stream, false);
    device = block.segment->pool->home.stream.device;
  }
  if (users.empty() && !on_any_stream) [[likely]] {
    give_back(data);
    return;
  }
  StorageRef claim;
  try {
    claim = Storage::wrap(data, 0, kCpu);
    if (on_any_stream || !std::ranges::all_of(users, is_usable)) {
      hold_for_device(device, claim);
      users.clear();
    }
    for (const Stream user : users) {
      hold(user, {claim});
    }
  } catch (const std::bad_alloc&) {
    return;  // a block that is lost does less harm than one that is reused too early
  }
  claim->set_release([](void* block) { device_allocator().give_back(block); }, data);
}

void CudaAllocator::give_back(void* data) noexcept {
  const std::scoped_lock lock(mutex_);
  Block& block = blocks_.find(data)->second;
  Pool& pool = *block.segment->pool;
  block.in_use = false;
  --block.segment->in_use;
  pool.free.insert(pool.free.lower_bound(block.size), std::move(block.node));  // the last freed is taken first
  stats_[pool.home.stream.device].allocated_bytes -= static_cast<int64_t>(block.size);
  stats_[pool.home.stream.device].cached_bytes += static_cast<int64_t>(block.size);
}

MemoryStats CudaAllocator::stats(int index) {
  release_finished();
  const std::scoped_lock lock(mutex_);
  return stats_[std::max(index, 0)];
}

void CudaAllocator::empty_cache() {
  for (int device = 0; device < kMaxDevices && !pinned_; ++device) {
    fence_device(device);
  }
  release_finished();
  release_idle_segments();
  if (!pinned_) {
    pinned_allocator().release_idle_segments();
  }
}

void CudaAllocator::retire(CaptureId capture) noexcept {
  const std::scoped_lock lock(mutex_);
  for (Pool& pool : pools_) {
    pool.retired = pool.retired || (capture != 0 && pool.home.capture == capture);
  }
}

void CudaAllocator::release_idle_segments(bool retired_only) noexcept {
  const std::scoped_lock lock(mutex_);
  for (Pool& pool : pools_) {
    if (!pool.retired && (retired_only || pool.home.capture != 0)) {
      continue;
    }
    std::erase_if(pool.free, [&](const auto& entry) {
      return blocks_.at(entry.second).segment->in_use == 0 && blocks_.erase(entry.second) != 0;
    });
    pool.segments.remove_if([&](const Segment& segment) {
      if (segment.in_use == 0) {
        free_to_cuda(segment.data, pool.home.stream.device);
        stats_[pool.home.stream.device].cached_bytes -= static_cast<int64_t>(segment.size);
      }
      return segment.in_use == 0;
    });
  }
  pools_.remove_if([](const Pool& pool) { return pool.segments.empty(); });  // callers' streams come and go
}

bool CudaAllocator::owns(void* data) {
  const std::scoped_lock lock(mutex_);
  const auto found = blocks_.find(data);
  return found != blocks_.end() && found->second.in_use;
}

bool CudaAllocator::belongs_to(void* data, Stream stream) {
  const Home home = home_of(stream);
  const std::scoped_lock lock(mutex_);
  const auto found = blocks_.find(data);
  return found != blocks_.end() && found->second.segment->pool->home == home;
}

void CudaAllocator::record_stream(void* data, Stream stream) {
  const Home home = home_of(stream);
  const bool lasting = is_lasting(stream);
  const std::scoped_lock lock(mutex_);
  const auto found = blocks_.find(data);
  if (found == blocks_.end() || found->second.segment->pool->home == home) {
    return;
  }
  Block& block = found->second;
  block.on_foreign_stream = block.on_foreign_stream || !lasting;
  if (lasting && std::ranges::count(block.other_streams, stream) == 0) {
    block.other_streams.push_back(stream);
  }
}

void CudaAllocator::forget_stream(Stream stream) {
  const std::scoped_lock lock(mutex_);
  for (auto& [data, block] : blocks_) {
    std::erase(block.other_streams, stream);
  }
  Pool& heir = pool_of({{stream.device, nullptr}, {}, 0});
  Pool& pool = pool_of({stream, {}, 0});
  if (&pool != &heir) {
    for (Segment& segment : pool.segments) {
      segment.pool = &heir;
    }
    heir.free.merge(pool.free);
    heir.segments.splice(heir.segments.end(), pool.segments);
    pools_.remove_if([&](const Pool& other) { return &other == &pool; });
  }
}

CudaAllocator& device_allocator() {
  static auto* const allocator = new CudaAllocator(false);
  return *allocator;
}

CudaAllocator& pinned_allocator() {
  static auto* const allocator = new CudaAllocator(true);
  return *allocator;
}

}  // namespace slim::cuda
