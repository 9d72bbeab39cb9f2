// Philox4x32-10 (Salmon et al., 2011): random bits as a function of a seed and a counter. Also compiled for the GPU.
#pragma once

#include "core/element_types.h"

namespace slim::ops {

struct RandomBits {
  uint64_t low, high;
};

// Element i of a random tensor, in row-major order, is made of bits(i), whatever the device and the threads.
struct RandomStream {
  uint64_t seed, offset;

  SLIM_HOST_DEVICE RandomBits bits(uint64_t i) const {
    const uint64_t counter = offset + i;
    auto key0 = static_cast<uint32_t>(seed);
    auto key1 = static_cast<uint32_t>(seed >> 32);
    auto c0 = static_cast<uint32_t>(counter);
    auto c1 = static_cast<uint32_t>(counter >> 32);
    uint32_t c2 = 0;
    uint32_t c3 = 0;
    for (int round = 0; round < 10; ++round, key0 += 0x9e3779b9U, key1 += 0xbb67ae85U) {
      const uint64_t first = uint64_t{0xd2511f53U} * c0;
      const uint64_t second = uint64_t{0xcd9e8d57U} * c2;
      c0 = static_cast<uint32_t>(second >> 32) ^ c1 ^ key0;
      c1 = static_cast<uint32_t>(second);
      c2 = static_cast<uint32_t>(first >> 32) ^ c3 ^ key1;
      c3 = static_cast<uint32_t>(first);
    }
    return {uint64_t{c1} << 32 | c0, uint64_t{c3} << 32 | c2};
  }
};

// A multiple of 2^-digits in [0, 1). With the digits of a float type, converting to it cannot round up to 1.
SLIM_HOST_DEVICE double unit_interval(uint64_t bits, int digits = 53) {
  return static_cast<double>(bits >> (64 - digits)) / static_cast<double>(uint64_t{1} << digits);
}

// Never 0 or 1, so that its logarithm is finite and not 0.
SLIM_HOST_DEVICE double open_unit_interval(uint64_t bits) { return unit_interval(bits, 52) + 0x1p-53; }

// An integer in [low, high): the top of a 128-bit fraction times the range, so that no range shows a bias.
SLIM_HOST_DEVICE int64_t integer_between(RandomBits bits, int64_t low, int64_t high) {
  const __uint128_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const auto step = static_cast<uint64_t>((range * bits.high + (range * bits.low >> 64)) >> 64);
  return static_cast<int64_t>(static_cast<uint64_t>(low) + step);
}

}  // namespace slim::ops
