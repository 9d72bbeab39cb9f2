#include "core/thread_cache.h"

#include <algorithm>
#include <climits>

namespace slim {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int kCapacity = 0;  // reuse would hide a use after free
#else
constexpr int kCapacity = 256;
#endif

}  // namespace

constinit decltype(ThreadCache::slots_) ThreadCache::slots_{};
constinit pthread_key_t ThreadCache::key_ = UINT_MAX;  // no key, which has no value and takes none
constinit ThreadCache ThreadCache::shared_{0};
constinit std::atomic<ThreadCache*> ThreadCache::all_{&shared_};

void ThreadCache::create_key() noexcept {
  pthread_key_create(&key_, [](void* cache) { static_cast<ThreadCache*>(cache)->owner_.store(nullptr); });
  // A new thread of the child may get the pointer of one that was lost halfway through a change to its cache.
  pthread_atfork(nullptr, nullptr, [] { std::ranges::fill(slots_, nullptr); });
}

ThreadCache& ThreadCache::find() noexcept {
  auto* cache = static_cast<ThreadCache*>(pthread_getspecific(key_));
  ThreadCache& own = cache != nullptr ? *cache : adopt();
  std::atomic<ThreadCache*>& slot = slot_of(__builtin_thread_pointer());
  const ThreadCache* holder = slot.load();
  const void* other = holder != nullptr ? holder->owner_.load() : nullptr;
  if (&own != &shared_ && (other == nullptr || &slot_of(other) != &slot)) {
    slot.store(&own);
  }
  return own;
}

ThreadCache& ThreadCache::adopt() noexcept {
  ThreadCache* cache = all_.load();
  for (const void* free = nullptr; cache != nullptr && !cache->owner_.compare_exchange_strong(free, cache);) {
    cache = cache->next_;
    free = nullptr;
  }
  if (cache == nullptr) {
    cache = new (std::nothrow) ThreadCache(kCapacity);
    if (cache == nullptr) {
      return shared_;
    }
    cache->next_ = all_.load();
    while (!all_.compare_exchange_weak(cache->next_, cache)) {
    }
  }
  if (pthread_setspecific(key_, cache) != 0) {
    cache->owner_.store(nullptr);
    return shared_;
  }
  cache->owner_.store(__builtin_thread_pointer());
  return *cache;
}

int64_t ThreadCache::handle_count(Device device) {
  int64_t total = 0;
  for (const ThreadCache* cache = all_.load(); cache != nullptr; cache = cache->next_) {
    total += cache->handle_counts_[device.index + 1].load(std::memory_order_relaxed);
  }
  return total;
}

}  // namespace slim
