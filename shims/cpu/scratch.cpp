#include "cpu/scratch.h"

#include "core/pages.h"
#include "cpu/kernels.h"

namespace slim::cpu {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kStackBytes = 0;  // it would hide an overrun
#else
constexpr int64_t kStackBytes = int64_t{2} << 20;  // of which only the pages that were used take memory
#endif

constinit thread_local std::byte* top = nullptr;
constinit thread_local int64_t room = kStackBytes;

// Other objects of a thread may still compute after its end, and then have no room.
struct Stack {
  void* start = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  Stack() {
    top = static_cast<std::byte*>(start);
    room = start != MAP_FAILED ? kStackBytes : 0;
  }
  ~Stack() {
    if (start != MAP_FAILED) {
      munmap(start, kStackBytes);
    }
    room = 0;
  }
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
};

}  // namespace

Scratch::Scratch(int64_t nbytes) {
  if (top == nullptr) {
    [[maybe_unused]] static thread_local const Stack stack;
  }
  if (round_up(nbytes, kCacheLine) <= room) {
    stacked_ = round_up(nbytes, kCacheLine);
    data_ = top;
    top += stacked_;
    room -= stacked_;
  } else {
    allocated_ = Storage::allocate(nbytes, kCpu);
    data_ = allocated_->data();
  }
}

Scratch::~Scratch() {
  top -= stacked_;
  room += stacked_;
}

}  // namespace slim::cpu
