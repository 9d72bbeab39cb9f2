// What the CPU's kernels know of the call of a model that they serve, and what they keep from one operator to the next.
#pragma once

#include <vector>

#include "core/futex.h"
#include "core/write_watch.h"
#include "cpu/ops/convolution.h"

namespace slim::cpu {

// The left operand of the last product at a precision, for the threads that share it, and for the layers that do, as Q,
// K and V do.
struct RoundedInput {
  enum State : uint8_t { Missing, Taken, Ready };
  struct alignas(kCacheLine) Piece {
    Futex state;
  };
  WriteWatch source;
  CompactFormat format{};
  StorageRef blocks;
  int64_t count = 0;          // of the blocks
  std::vector<Piece> pieces;  // as many for each block
};

// It lives on the calling thread's stack.
class ModelCall {
 public:
  ModelCall(Precision attention, bool may_wait)
      : attention(attention), may_wait(may_wait), outer_(std::exchange(current_, this)) {}
  ~ModelCall() { current_ = outer_; }
  ModelCall(const ModelCall&) = delete;
  ModelCall& operator=(const ModelCall&) = delete;

  // Null outside of one.
  static ModelCall* current() { return current_; }

  Precision attention;
  bool may_wait;  // only if the memory of its tensors stays where it is
  RoundedInput rounded;
  std::vector<ConvolutionProblem> chain;  // the convolutions that were put off, each of which reads the one before

 private:
  static constinit inline thread_local ModelCall* current_ = nullptr;
  ModelCall* outer_;
};

}  // namespace slim::cpu
