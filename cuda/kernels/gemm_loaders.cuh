// The addresses that CUTLASS's main loop copies a block's tiles from.
#pragma once

#include <cutlass/array.h>
#include <cutlass/layout/matrix.h>

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/implicit_gemm.h"

namespace slim::cuda {

// The part of the product that a block has: rows from `top` below `bottom`, and the sum from `begin` below `end`.
struct GemmTile {
  int group, top, bottom, left, begin, end;
};

// One term of the sum. Coordinates are unsigned, so that one comparison finds both ends of the padding.
struct Tap {
  int64_t a_offset, b_offset;
  uint32_t shifts[3];

  __device__ Tap(const GemmParameters& p, uint32_t term, bool has_taps) {
    const uint32_t channel = has_taps ? split(term, p.channels) : term;
    a_offset = channel * p.a.inner_stride;
    b_offset = channel * p.b.inner_stride;
#pragma unroll
    for (int d = 2; has_taps && d >= 0; --d) {
      const GemmParameters::Axis& axis = p.axes[d];
      const int32_t tap = d == 0 ? term : split(term, axis.taps);
      shifts[d] = tap * axis.dilation;
      a_offset += static_cast<int32_t>(shifts[d]) * axis.a_stride;
      b_offset += tap * axis.b_stride;
    }
  }
};

// What kCount rows read through their windows. They are kApart apart, from the tile's row `first`.
template <class T, int kCount, int kApart>
struct Windows {
  const T* corners[kCount];
  uint32_t at[kCount][3];

  __device__ Windows(const GemmParameters& p, const GemmTile& tile, int first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = tile.top + first + i * kApart;
      uint32_t rest = row;
      corners[i] = static_cast<const T*>(p.a.data) + tile.group * p.a.group_stride;
#pragma unroll
      for (int d = 2; d >= 0; --d) {
        at[i][d] = p.axes[d].origin + split(rest, p.axes[d].positions) * p.axes[d].stride;
        corners[i] += static_cast<int32_t>(at[i][d]) * p.axes[d].a_stride;
      }
      corners[i] += rest * p.a.outer_stride;
      at[i][0] = row < tile.bottom ? at[i][0] : 1U << 31;
    }
  }
  __device__ const T* address(const GemmParameters&, int i, const Tap& tap) const { return corners[i] + tap.a_offset; }
  __device__ bool has(const GemmParameters& p, int i, const Tap& tap) const {
    const auto inside = [&](int d) { return at[i][d] + tap.shifts[d] < static_cast<uint32_t>(p.axes[d].inputs); };
    return inside(0) & inside(1) & inside(2);
  }
};

// The same for lines that are evenly spaced and have no padding: b's columns, or the rows of a plain matrix.
template <bool kOfB, class T, int kApart>
struct EvenLines {
  const T* start;
  int count;

  __device__ EvenLines(const GemmParameters& p, const GemmTile& tile, int first) {
    const GemmParameters::Operand& from = kOfB ? p.b : p.a;
    first += kOfB ? tile.left : tile.top;
    start = static_cast<const T*>(from.data) + tile.group * from.group_stride + first * from.outer_stride;
    count = (kOfB ? p.columns : tile.bottom) - first;
  }
  __device__ const T* address(const GemmParameters& p, int i, const Tap& tap) const {
    return start + (kOfB ? tap.b_offset : tap.a_offset) + i * kApart * (kOfB ? p.b : p.a).outer_stride;
  }
  __device__ bool has(const GemmParameters&, int i, const Tap&) const { return i * kApart < count; }
};

template <class T, int, int kApart>
using PlainRows = EvenLines<false, T, kApart>;
template <class T, int, int kApart>
using Columns = EvenLines<true, T, kApart>;

// A thread's loads of kItems adjacent elements: along the sum, or else across its lines, which are rows or columns.
// The main loop is unrolled, so the index is a constant there, and each tap is worked out once for all the lines.
template <template <class, int, int> class Lines, class T, class Map, int kItems, int kDepth, bool kTaps,
          bool kAlongSum = true>
class Loader {
 public:
  using Element = T;
  using ThreadMap = Map;
  using AccessType = cutlass::AlignedArray<T, kItems>;
  static constexpr int kAccessesPerVector = Map::kElementsPerAccess / kItems;

  __device__ Loader(const GemmParameters& p, const GemmTile& tile)
      : p_(p),
        lines_(p, tile, Map::initial_offset(threadIdx.x)[kAlongSum]),
        term_(tile.begin + Map::initial_offset(threadIdx.x)[!kAlongSum]),
        end_(tile.end) {}
  __device__ void set_iteration_index(int index) { index_ = index; }
  __device__ void operator++() { ++index_; }
  __device__ void advance() { term_ += kDepth; }
  __device__ bool valid() const { return (term() < end_) & lines_.has(p_, line(), Tap(p_, term(), kTaps)); }
  __device__ const T* get() const { return lines_.address(p_, line(), Tap(p_, term(), kTaps)); }

 private:
  using Counts = typename Map::Iterations;
  using Apart = typename Map::Delta;

  __device__ int contiguous() const { return index_ / kAccessesPerVector % Counts::kContiguous; }
  __device__ int strided() const { return index_ / kAccessesPerVector / Counts::kContiguous; }
  __device__ int line() const { return kAlongSum ? strided() : contiguous(); }
  __device__ int term() const {
    return term_ + (kAlongSum ? contiguous() * Apart::kContiguous + index_ % kAccessesPerVector * kItems
                              : strided() * Apart::kStrided);
  }

  const GemmParameters& p_;
  Lines<T, kAlongSum ? Counts::kStrided : Counts::kContiguous, kAlongSum ? Apart::kStrided : Apart::kContiguous> lines_;
  int term_, end_, index_ = 0;
};

}  // namespace slim::cuda
