// The process's one source of random numbers, and the checks of random operators, for any device.
#pragma once

#include <vector>

#include "core/ops/philox.h"
#include "core/tensor.h"

namespace slim::ops {

// Restarts the sequence. Until the first call, the seed comes from the system.
void manual_seed(uint64_t seed);
// Takes the next `count` counters of the sequence. Thread-safe.
RandomStream reserve_random(int64_t count);

// Makes this thread draw the same numbers twice: after rewind() it is given what it reserved before.
class RandomTape {
 public:
  RandomTape();
  ~RandomTape();
  RandomTape(const RandomTape&) = delete;
  RandomTape& operator=(const RandomTape&) = delete;
  void rewind() { next_ = 0; }

 private:
  friend RandomStream reserve_random(int64_t count);
  std::vector<RandomStream> reserved_;
  size_t next_ = 0;
  RandomTape* outer_;
};

// Checks that [low, high) is not empty and that `out` can be filled with integers from it.
void check_randint(const SlimTensor& out, int64_t low, int64_t high);

// The bits of a float dtype's significand, for unit_interval().
int significand_digits(DType dtype);

}  // namespace slim::ops
