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

  bool empty() const { return head_ == nullptr; }
  bool full() const { return room_ == 0; }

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
  // Found by the thread pointer, with no call. A thread_local in a shared library would take a call, and a slow one
  // in glibc before 2.39 once another library has been loaded.
  // It is null until current() has been called, and for the odd thread always.
  [[gnu::always_inline]] static ThreadCache* at_hand() noexcept {
    const void* thread = __builtin_thread_pointer();
    ThreadCache* cache = slot_of(thread).load(std::memory_order_acquire);
    return cache != nullptr && cache->owner_.load(std::memory_order_relaxed) == thread ? cache : nullptr;
  }
  [[gnu::always_inline]] static ThreadCache& current() noexcept {
    ThreadCache* cache = at_hand();
    return cache != nullptr ? *cache : find();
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
  static std::atomic<ThreadCache*>& slot_of(const void* thread) noexcept {
    return slots_[reinterpret_cast<uintptr_t>(thread) * uint64_t{0x9e3779b97f4a7c15} >> (64 - kSlotBits)];
  }
  [[gnu::cold]] static ThreadCache& find() noexcept;
  static ThreadCache& adopt() noexcept;
  [[gnu::constructor]] static void create_key() noexcept;

  static constexpr int kSlotBits = 10;
  // A shortcut to the value of key_. A thread whose slot another holds does without.
  static std::array<std::atomic<ThreadCache*>, 1 << kSlotBits> slots_;
  static pthread_key_t key_;
  static ThreadCache shared_;  // for threads that could not get their own; its lists have no room
  static std::atomic<ThreadCache*> all_;

  std::atomic<const void*> owner_{this};  // a thread pointer; null if free, and its own address if no thread may use it
  std::array<std::atomic<int64_t>, 1 + kMaxDevices> handle_counts_{};  // by device index + 1
  ThreadCache* next_ = nullptr;
};

}  // namespace slim
