#include "cpu/allocator.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/pages.h"

namespace slim::cpu {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr int64_t kCacheFloor = int64_t{16} << 20;
constexpr int64_t kCacheCeiling = int64_t{1} << 30;
#ifdef __SANITIZE_ADDRESS__
constexpr bool kSanitized = true;  // reuse and rounding would hide a use after free or an overrun
#else
constexpr bool kSanitized = false;
#endif

// Size classes: 64, 128, 192 and 256 bytes, then four to each doubling, so a block wastes under a fifth of itself.
constexpr size_t class_of(size_t nbytes) {
  const size_t shift = std::bit_width((nbytes - 1) | 256) - 3;
  return 4 * (shift - 6) + ((nbytes - 1) >> shift);
}

constexpr size_t class_bytes(size_t size_class) {
  return size_class < 4 ? (size_class + 1) << 6 : (size_class % 4 + 5) << (size_class / 4 + 5);
}

static_assert(class_bytes(class_of(1)) == 64 && class_bytes(class_of(256)) == 256 &&
              class_bytes(class_of(257)) == 320 && class_bytes(class_of(kHugePage)) == kHugePage);

// A large block starts on a huge page, so that it takes few page faults and TLB entries. Null on failure.
void* system_allocate(size_t nbytes) {
  if (kSanitized || nbytes < kHugePage) {
    void* data = nullptr;
    return posix_memalign(&data, kAlignment, nbytes) == 0 ? data : nullptr;
  }
  void* mapping = mmap(nullptr, nbytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return nullptr;
  }
  const size_t skip = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* data = static_cast<std::byte*>(mapping) + skip;
  if (skip != 0) {
    munmap(mapping, skip);
  }
  munmap(data + nbytes, kHugePage - skip);
  madvise(data, nbytes, MADV_HUGEPAGE);
  return data;
}

void system_free(void* data, size_t nbytes) {
  if (kSanitized || nbytes < kHugePage) {
    free(data);  // NOLINT(*-no-malloc)
  } else {
    munmap(data, nbytes);
  }
}

// Held for a few instructions and never across a system call: it costs one locked instruction, a mutex two.
class SpinLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      sched_yield();
    }
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

class CachingAllocator final : public DeviceAllocator {
 public:
  void* allocate(size_t nbytes, int /*index*/) override {
    const size_t size_class = class_of(nbytes);
    {
      const std::scoped_lock lock(lock_);
      bins_[size_class].last_asked = ++clock_;
      if (bins_[size_class].head != nullptr) [[likely]] {
        count_in_use(nbytes);
        return pop(size_class);
      }
    }
    return allocate_new(nbytes);
  }

  void deallocate(void* data, size_t nbytes, int /*index*/) noexcept override {
    const size_t size_class = class_of(nbytes);
    const size_t block_bytes = class_bytes(size_class);
    std::unique_lock lock(lock_);
    stats_.allocated_bytes -= static_cast<int64_t>(nbytes);
    if (kSanitized || block_bytes > kCacheCeiling) [[unlikely]] {
      lock.unlock();
      system_free(data, block_bytes);
      return;
    }
    bins_[size_class].head = new (data) Block{bins_[size_class].head};
    stats_.cached_bytes += static_cast<int64_t>(block_bytes);
    const int64_t limit = std::min(kCacheFloor + 2 * stats_.peak_bytes, kCacheCeiling);
    if (stats_.cached_bytes > limit) [[unlikely]] {
      lock.unlock();
      shrink_to(limit);
    }
  }

  MemoryStats stats(int /*index*/) override {
    const std::scoped_lock lock(lock_);
    return stats_;
  }

  void empty_cache() override { shrink_to(0); }

  SpinLock& lock() { return lock_; }

 private:
  struct Block {
    Block* next;
  };
  struct Bin {
    Block* head = nullptr;
    uint64_t last_asked = 0;
  };

  // These two need the lock.
  void count_in_use(size_t nbytes) {
    stats_.allocated_bytes += static_cast<int64_t>(nbytes);
    stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.allocated_bytes);
  }
  Block* pop(size_t size_class) {
    stats_.cached_bytes -= static_cast<int64_t>(class_bytes(size_class));
    return std::exchange(bins_[size_class].head, bins_[size_class].head->next);
  }

  [[gnu::noinline]] void* allocate_new(size_t nbytes) {
    const size_t block_bytes = kSanitized ? nbytes : class_bytes(class_of(nbytes));
    void* data = system_allocate(block_bytes);
    if (data == nullptr) {
      empty_cache();
      data = system_allocate(block_bytes);
    }
    if (data == nullptr) {
      fail(ErrorKind::OutOfMemory, "out of memory on cpu: asked for ", nbytes, " bytes with ",
           stats(-1).allocated_bytes, " in use");
    }
    const std::scoped_lock lock(lock_);
    count_in_use(nbytes);
    return data;
  }

  [[gnu::noinline]] void shrink_to(int64_t limit) noexcept {
    std::unique_lock lock(lock_);
    while (stats_.cached_bytes > limit) {
      const auto age = [](const Bin& bin) { return bin.head != nullptr ? bin.last_asked : UINT64_MAX; };
      const size_t oldest = std::ranges::min_element(bins_, {}, age) - bins_.begin();
      Block* block = pop(oldest);
      lock.unlock();
      system_free(block, class_bytes(oldest));
      lock.lock();
    }
  }

  SpinLock lock_;
  MemoryStats stats_;
  uint64_t clock_ = 0;
  std::array<Bin, class_of(SIZE_MAX) + 1> bins_{};
};

// It has no destructor to run, so tensors may outlive the library's static objects.
constinit CachingAllocator instance;

// It comes first, so that a fork takes this lock last: the holder of another may be waiting for it.
[[gnu::constructor(101)]] void register_at_load() {
  register_allocator(DeviceType::CPU, &instance);
  const auto unlock = [] { instance.lock().unlock(); };
  pthread_atfork([] { instance.lock().lock(); }, unlock, unlock);
}

}  // namespace

DeviceAllocator& allocator() { return instance; }

}  // namespace slim::cpu
