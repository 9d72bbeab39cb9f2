// Conversion of a run of elements from one dtype to another.
#pragma once

#include <cstddef>

#include "core/dtype.h"

namespace slim::cpu {

// Copies `count` elements that need not be aligned. Steps are in bytes.
using RowCopy = void (*)(std::byte* dst, int64_t dst_step, const std::byte* src, int64_t src_step, int64_t count);

// Goes through a type that holds every value of the source exactly, so the result is that of convert<To>(from)
// without code for each pair of dtypes. Between equal dtypes it copies the bits.
class RowConverter {
 public:
  RowConverter(DType to, DType from);
  void operator()(std::byte* dst, int64_t dst_step, const std::byte* src, int64_t src_step, int64_t count) const;

 private:
  RowCopy first_ = nullptr;
  RowCopy second_ = nullptr;  // null when the first gives the result
  int64_t wide_size_ = 0;
};

}  // namespace slim::cpu
