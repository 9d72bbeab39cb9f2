// What each thread keeps to itself, so that making and dropping a tensor needs no malloc and no shared counter.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <new>
#include <utility>

#include "core/device.h"

namespace slim {

// Deleted objects of one size, kept for reuse.
class FreeList {
 public:
  constexpr explicit FreeList(int capacity) : room_(capacity) {}

  void* take(size_t nbytes) {
    if (head_ == nullptr) [[unlikely]] {
      return ::operator new(nbytes);
    }
    ++room_;
    return std::exchange(head_, head_->next);
  }

  void give(void* object) noexcept {
    if (room_ == 0) [[unlikely]] {
      ::operator delete(object);
      return;
    }
    head_ = new (object) Node{head_};
    --room_;
  }

 private:
  struct Node {
    Node* next;
  };
  Node* head_ = nullptr;
  int room_;
};

// A cache is never freed: a thread that exits leaves it, with its counts, to a later one.
class ThreadCache {
 public:
  // A pthread key and not thread_local, whose every access from a shared library takes a slow path in
  // glibc before 2.39 once another library has been loaded.
  static ThreadCache& current() noexcept {
    void* cache = pthread_getspecific(key_);
    return cache != nullptr ? *static_cast<ThreadCache*>(cache) : adopt();
  }

  void count_handles(Device device, int64_t change) noexcept {
    std::atomic<int64_t>& count = handle_counts_[device.index + 1];
    if (this == &shared_) [[unlikely]] {
      count.fetch_add(change, std::memory_order_relaxed);
    } else {
      count.store(count.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
    }
  }
  // The sum over all threads.
  static int64_t handle_count(Device device);

  FreeList handles, storages;

 private:
  constexpr explicit ThreadCache(int capacity) : handles(capacity), storages(capacity) {}
  [[gnu::cold]] static ThreadCache& adopt() noexcept;
  [[gnu::constructor]] static void create_key() noexcept;

  static pthread_key_t key_;
  static ThreadCache shared_;  // for threads that could not get their own; its lists have no room
  static std::atomic<ThreadCache*> all_;

  std::array<std::atomic<int64_t>, 1 + kMaxDevices> handle_counts_{};  // by device index + 1
  std::atomic<bool> taken_{true};
  ThreadCache* next_ = nullptr;
};

}  // namespace slim
