// The weight of a matrix product or a convolution, held in bfloat16, int8 or int4.
//
// Here a weight is a product's right operand [depth, columns], or a convolution's filters, as as_filters() gives them.
#pragma once

#include "core/compact_format.h"
#include "core/packed.h"
#include "core/pages.h"

namespace slim {

struct CompactWeight {
  CompactFormat format;
  int64_t depth, columns;
  StorageRef data = {};

  int64_t padded_depth() const {
    return round_up(depth, format == CompactFormat::Int8Rotated ? kRotated : kBlockDepth);
  }
  int64_t head_bytes() const { return kHeadBytes[static_cast<int>(format)]; }
  int64_t block_bytes() const { return kBlockBytes[static_cast<int>(format)]; }
  int64_t panel_bytes() const { return head_bytes() + padded_depth() / kBlockDepth * block_bytes(); }
  int64_t nbytes() const { return ceil_div(columns, kBlockColumns) * panel_bytes(); }
  // How PackedCopies knows it.
  Dims key() const { return {INT64_MIN, static_cast<int64_t>(format)}; }
};

// Of "bfloat16", "int8" or "int4", and the reverse.
Precision precision_from_name(std::string_view name);
std::string_view name_of(Precision precision);

// A convolution's weight [out, in, space...] as [out, depth, height, width, in]. A compact one has a column for each
// filter, whose lines follow each other. Each is [width, in], padded with zeros to fill a column's part of a group.
SlimTensor as_filters(const SlimTensor& weight);

// Whether it is a constant whose precision makes it smaller.
bool is_compacted(const SlimTensor& weight);
// Whether a precision makes a product's weight of this dtype smaller.
bool compacts_matrices(Precision precision, DType dtype);
// Whether a precision makes a convolution's float32 weight of these sizes smaller.
bool compacts_filters(Precision precision, IntSpan sizes);
// The form, with no data, in which such a weight is held. `in_blocks`: as releases before 0.3 stored int8.
CompactWeight compact_form(const SlimTensor& weight, Precision precision, bool in_blocks = false);
// The same with the data, if there is a copy.
CompactWeight find_compact(const SlimTensor& weight, PackedCopies& copies);
// Writes the padded_depth() values that column j stands for.
void expand_column(const CompactWeight& compact, int64_t j, float* column);
// The float32 values that it stands for, with the sizes of the weight.
SlimTensor expanded(const CompactWeight& compact, IntSpan sizes);

}  // namespace slim
