// The process's one source of random numbers, and the checks of random operators, for any device.
#pragma once

#include "core/ops/philox.h"
#include "core/tensor.h"

namespace slim::ops {

// Restarts the sequence. Until the first call, the seed comes from the system.
void manual_seed(uint64_t seed);
// Takes the next `count` counters of the sequence. Thread-safe.
RandomStream reserve_random(int64_t count);

// Checks that [low, high) is not empty and that `out` can be filled with integers from it.
void check_randint(const SlimTensor& out, int64_t low, int64_t high);

// The bits of a float dtype's significand, for unit_interval().
int significand_digits(DType dtype);

}  // namespace slim::ops
