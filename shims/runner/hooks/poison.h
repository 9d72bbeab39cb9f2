// Shows whether a call stays in bounds. Each buffer that a kernel asks for is moved between two margins of poison. A
// write there is seen, and a read is if the results change with the poison.
#pragma once

#include <functional>
#include <unordered_set>
#include <vector>

#include "runner/inputs.h"
#include "runner/weights.h"

namespace slim::runner {

class Poison {
 public:
  // A margin is `reach` times its buffer. The weights stay where they are.
  Poison(uint8_t value, int64_t reach, std::span<const Weight> weights);

  void surround(const SlimTensor& tensor);
  // Whether no margin was written.
  bool intact();

 private:
  // Lets go of the buffers that the model has let go of, or of all.
  void check_margins(bool all);

  struct Buffer {
    SlimTensor whole;
    int64_t margin;
  };
  uint8_t value_;
  int64_t reach_;
  bool intact_ = true;
  std::unordered_set<const Storage*> weights_;
  std::vector<Buffer> buffers_;
};

// Gives the outputs of call(inputs, poison), which it runs twice from the same start. Unless that stays in bounds it
// throws, and neither the state nor an input has changed.
std::vector<SlimTensor> try_call(
    const CheckedInputs& checked, std::span<const Weight> weights,
    const std::function<std::vector<SlimTensor>(std::span<const SlimTensor>, Poison*)>& call);

}  // namespace slim::runner
