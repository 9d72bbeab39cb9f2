#include "core/thread_cache.h"

#include <climits>

namespace slim {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int kCapacity = 0;  // reuse would hide a use after free
#else
constexpr int kCapacity = 256;
#endif

}  // namespace

constinit pthread_key_t ThreadCache::key_ = UINT_MAX;  // no key, which has no value and takes none
constinit ThreadCache ThreadCache::shared_{0};
constinit std::atomic<ThreadCache*> ThreadCache::all_{&shared_};

void ThreadCache::create_key() noexcept {
  pthread_key_create(&key_, [](void* cache) { static_cast<ThreadCache*>(cache)->taken_.store(false); });
}

ThreadCache& ThreadCache::adopt() noexcept {
  ThreadCache* cache = all_.load();
  while (cache != nullptr && cache->taken_.exchange(true)) {
    cache = cache->next_;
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
    cache->taken_.store(false);
    return shared_;
  }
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
