// Convolutions, and the matrix products that cuBLAS lacks, on one kernel.
#pragma once

#include "cuda/operation.h"

namespace slim::cuda {

// out = (a × b) * a_scales * b_scales + bias, in each group. A first size of 1 serves all groups. There are up to three
// dimensions of space, in each of which tap t of position p reads `a` at origin + p * stride + t * dilation.
struct ImplicitGemm {
  SlimTensor out;                             // [groups, images, columns, positions...]; it overlaps no other
  SlimTensor a;                               // [groups, images, channels, space...]
  SlimTensor b;                               // [groups, columns, channels, taps...]; it may be int8 or FP8
  SlimTensor a_scales{}, b_scales{}, bias{};  // [groups, images] and [groups, columns], or undefined
  Dims origin{}, stride{}, dilation{};
  // If defined, the int32 offset at which each group stops: along the images if `out` has one group, else along the
  // channels. Images after the last group give zeros.
  SlimTensor ends{};
  bool ragged_images = false;
  bool tf32 = false;        // whether float32 may be rounded to that
  int64_t spare_bytes = 0;  // for the sums of blocks that share a tile

  // Replaces the factors that the kernel cannot read with copies, which it takes from the spare bytes.
  void arrange();
  // Of factors that are arranged, or are views of some taps of those.
  void run(const Operation& operation) const;
  // With a × b already in `sums`, which is contiguous float32 and may be `out`.
  void finish(const Operation& operation, const SlimTensor& sums) const;
};

}  // namespace slim::cuda
