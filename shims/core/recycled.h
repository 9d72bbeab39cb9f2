// Per-thread reuse of the small objects that every tensor operation makes and drops.
#pragma once

#include <cstddef>
#include <new>

namespace slim {

// Deriving from Recycled<T> makes `new T` take from a short per-thread list of deleted objects.
template <class T>
class Recycled {  // NOLINT(bugprone-crtp-constructor-accessibility): T may be an aggregate
 public:
  static void* operator new(size_t nbytes) {
    FreeList& list = free_list;
    if (list.head == nullptr) {
      return ::operator new(nbytes);
    }
    Node* node = list.head;
    list.head = node->next;
    ++list.room;
    return node;
  }

  static void operator delete(void* object) noexcept {
    FreeList& list = free_list;
    if (list.room == 0 && !open(list)) {
      ::operator delete(object);
      return;
    }
    list.head = ::new (object) Node{list.head};
    --list.room;
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr int kCapacity = 0;  // reuse would hide a use after free
#else
  static constexpr int kCapacity = 256;
#endif
  struct Node {
    Node* next;
  };
  // Trivially destructible, so that access needs no guard and is still valid while the thread exits.
  struct FreeList {
    Node* head;
    int room;
    bool opened;
  };
  static inline thread_local FreeList free_list{};

  // Gives the list its room on first use, and arranges for it to be drained when the thread exits.
  [[gnu::noinline]] static bool open(FreeList& list) noexcept {
    if (list.opened) {
      return false;
    }
    struct Drain {
      ~Drain() {
        while (Node* node = free_list.head) {
          free_list.head = node->next;
          ::operator delete(node);
        }
        free_list.room = 0;
      }
    };
    thread_local const Drain drain;
    list = {nullptr, kCapacity, true};
    return kCapacity > 0;
  }
};

}  // namespace slim
