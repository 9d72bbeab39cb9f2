// Visits the elements of several tensors of one shape together, in short runs.
#pragma once

#include <functional>
#include <vector>

#include "core/dims.h"

namespace slim::cpu {

class Walk {
 public:
  static constexpr int64_t kLongestRun = 512;
  // `offsets` has each operand's first element of the run.
  using Visit = std::function<void(const int64_t* offsets, int64_t count)>;

  enum class Order : uint8_t {
    RowMajor,  // within each part of run()
    Any,       // along the first operand's memory
  };

  // Strides, offsets and steps count elements.
  Walk(const Dims& sizes, const std::vector<Dims>& strides, Order order);

  // From one element of a run to the next.
  int64_t step(size_t operand) const { return strides_[operand][0]; }
  // Threads share the work. With `parts`, that many equal stretches of the elements each stay on one thread.
  void run(const Visit& visit, int64_t parts = 0) const;

 private:
  void run_part(int64_t begin, int64_t end, const Visit& visit) const;

  Dims sizes_;  // innermost first, merged where every operand allows
  std::vector<Dims> strides_;
  int64_t count_ = 1;
};

}  // namespace slim::cpu
