#include "core/compact.h"

#include <array>
#include <numeric>

#include "core/views.h"

namespace slim {
namespace {

constexpr std::array<std::string_view, 4> kNames{"as exported", "bfloat16", "int8", "int4"};

// The value at row k of a column, whose bytes start at `panel` + 4 * j.
float value_in(const CompactWeight& weight, const std::byte* panel, int64_t j, int64_t k) {
  const std::byte* block = panel + weight.head_bytes() + k / kBlockDepth * weight.block_bytes();
  const std::byte* group = block + 4 * j;
  k %= kBlockDepth;
  if (weight.format == CompactFormat::BFloat16) {
    return static_cast<float>(*reinterpret_cast<const BFloat16*>(group + k / 2 * kBlockGroupBytes + k % 2 * 2));
  }
  if (weight.head_bytes() > 0) {
    return static_cast<float>(static_cast<int8_t>(group[k / 4 * kBlockGroupBytes + k % 4])) *
           reinterpret_cast<const float*>(panel)[j];
  }
  const int code = weight.format == CompactFormat::Int8Blocks
                       ? static_cast<int>(group[k / 4 * kBlockGroupBytes + k % 4]) - 128
                       : (static_cast<int>(group[k % 16 / 4 * kBlockGroupBytes + k % 4]) >> (k / 16 * 4) & 15) - 8;
  return static_cast<float>(code) *
         static_cast<float>(reinterpret_cast<const BFloat16*>(block + weight.block_bytes())[j - kBlockColumns]);
}

// Applies the rotation's transpose.
void rotate_back(std::span<float> column) {
  const size_t runs = column.size() / kRotated;
  const size_t group = *std::ranges::find_if(kRotationGroups, [&](size_t size) { return runs % size == 0; });
  const size_t twos = group & -group;
  std::ranges::for_each(column, [](float& value) { value *= kRotationShrink; });
  for (size_t apart = twos * kRotated; apart < group * kRotated; apart *= 3) {
    for (size_t k = 0; k < column.size(); k += (k + 1) % apart == 0 ? 2 * apart + 1 : 1) {
      const float shift = (column[k] + column[k + apart] + column[k + 2 * apart]) * (2.F / 3);
      for (size_t i = 0; i < 3; ++i) {
        column[k + i * apart] -= shift;
      }
    }
  }
  for (size_t apart = 1; apart < twos * kRotated; apart *= 2) {
    for (size_t k = 0; k < column.size(); k = (k + 1 + apart) & ~apart) {
      const float first = column[k];
      column[k] = first + column[k + apart];
      column[k + apart] = first - column[k + apart];
    }
  }
  for (size_t k = 0; k < column.size(); ++k) {
    const bool negated = ((kRotationSigns >> k % kRotated & 1) != 0) != (k / kRotated % twos % 4 == 3);
    column[k] = negated ? -column[k] : column[k];
  }
}

}  // namespace

Precision precision_from_name(std::string_view name) {
  const auto* found = std::find(kNames.begin() + 1, kNames.end(), name);
  require(found != kNames.end(), "the precision must be bfloat16, int8 or int4, got '", name, "'");
  return static_cast<Precision>(found - kNames.begin());
}

std::string_view name_of(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

bool compacts_matrices(Precision precision, DType dtype) {
  const bool half = dtype == DType::BFloat16 || dtype == DType::Float16;
  return precision != Precision::Exported && (dtype == DType::Float32 || (half && precision != Precision::BFloat16));
}

bool is_compacted(const SlimTensor& weight) {
  return is_constant(weight) && compacts_matrices(copies_of(weight).precision(), weight.dtype());
}

SlimTensor as_filters(const SlimTensor& weight) {
  Dims sizes{weight.size(0), 1, 1, 1, weight.size(1)};
  Dims strides{weight.stride(0), 0, 0, 0, weight.stride(1)};
  for (int64_t back = 1; back <= weight.dim() - 2; ++back) {
    sizes[4 - back] = weight.size(-back);
    strides[4 - back] = weight.size(-back) > 1 ? weight.stride(-back) : 0;
  }
  return reinterpret(weight, sizes, strides, 0);
}

// Depthwise filters, which have one channel, are small. So are those of a last layer that gives few, and of a stem with
// a small window, which lose the most by rounding: int8 leaves them be.
bool compacts_filters(Precision precision, IntSpan sizes) {
  constexpr int64_t kLeastChannels = 16;
  constexpr int64_t kLongFilter = 64;
  const int64_t length = std::reduce(sizes.begin() + 1, sizes.end(), int64_t{1}, std::multiplies());
  const bool large = sizes[0] >= kLeastChannels && (sizes[1] >= kLeastChannels || length >= kLongFilter);
  return sizes[0] > 0 && length > 0 && sizes[1] > 1 &&
         (precision == Precision::BFloat16 || (precision != Precision::Exported && large));
}

CompactWeight compact_form(const SlimTensor& weight, Precision precision, bool in_blocks) {
  constexpr int64_t kMostExactDepth = 1 << 16;  // at which no sum of products of bytes overflows
  if (weight.dim() > 2) {
    const int64_t lines = weight.size(1) * weight.size(2);
    const int64_t line = weight.size(3) * weight.size(4);
    const int64_t depth = lines * round_up<int64_t>(line, 4);
    const bool bytes = precision != Precision::BFloat16 && depth <= kMostExactDepth;
    return bytes ? CompactWeight{CompactFormat::Int8, depth, weight.size(0)}
                 : CompactWeight{CompactFormat::BFloat16, lines * round_up<int64_t>(line, 2), weight.size(0)};
  }
  // A layer that scores a whole vocabulary has no later one to average its errors out, so it keeps 8 bits.
  constexpr int64_t kLeastVocabulary = 16384;
  const bool scores = weight.size(1) >= std::max(kLeastVocabulary, 8 * weight.size(0));
  const CompactFormat bytes =
      in_blocks || weight.size(0) > kMostExactDepth ? CompactFormat::Int8Blocks : CompactFormat::Int8Rotated;
  const CompactFormat format = precision == Precision::BFloat16         ? CompactFormat::BFloat16
                               : precision == Precision::Int8 || scores ? bytes
                                                                        : CompactFormat::Int4;
  return {format, weight.size(0), weight.size(1)};
}

CompactWeight find_compact(const SlimTensor& weight, PackedCopies& copies) {
  CompactWeight form = compact_form(weight, copies.precision());
  form.data = copies.find(weight, form.key());
  if (!form.data && form.format == CompactFormat::Int8Rotated) {
    CompactWeight stored = compact_form(weight, copies.precision(), true);
    stored.data = copies.find(weight, stored.key());
    return stored.data ? stored : form;
  }
  return form;
}

void expand_column(const CompactWeight& compact, int64_t j, float* column) {
  const int64_t depth = compact.padded_depth();
  const std::byte* panel = compact.data->data() + j / kBlockColumns * compact.panel_bytes();
  for (int64_t k = 0; k < depth; ++k) {
    column[k] = value_in(compact, panel, j % kBlockColumns, k);
  }
  if (compact.format == CompactFormat::Int8Rotated) {
    rotate_back({column, static_cast<size_t>(depth)});
  }
}

SlimTensor expanded(const CompactWeight& compact, IntSpan sizes) {
  const int64_t depth = compact.padded_depth();
  const SlimTensor values = empty({compact.columns, depth}, DType::Float32);
  for (int64_t j = 0; j < compact.columns; ++j) {
    expand_column(compact, j, values.data<float>() + j * depth);
  }
  if (sizes.size() == 2) {
    return reinterpret(values, sizes, Dims{1, depth}, 0);
  }
  const int64_t line = compact.depth / (sizes[1] * sizes[2]);
  return reinterpret(values, sizes, Dims{depth, sizes[2] * line, line, sizes[4], 1}, 0);
}

}  // namespace slim
