#include "core/item.h"
#include "core/ops/indexing.h"
#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/ops/layers.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

using ops::EmbeddingBag;

SlimTensor zeros(const Dims& sizes) {
  SlimTensor tensor = empty(sizes, DType::Int64);
  zero(tensor);
  return tensor;
}

// libtorch leaves out each index's bag where it has a fast sum, and compiled code may check that size.
bool lists_bags(const EmbeddingBag& op) {
  const DType dtype = op.weight.dtype();
  return op.mode != EmbeddingBag::Sum || (dtype != DType::Float32 && dtype != DType::Float16) ||
         op.weight.stride(1) != 1 || op.padding_index >= 0 ||
         (op.sample_weights != nullptr && op.sample_weights->stride(0) != 1);
}

class Bags {
 public:
  explicit Bags(const EmbeddingBag& op) : op_(op) {
    for (int64_t i = 0; i < offsets_.numel(); ++i) {
      require(i > 0 ? start(i) >= start(i - 1) && start(i) <= indices_.numel() : start(i) == 0, "offset ", i, " is ",
              start(i), ", but offsets must rise from 0 to at most ", indices_.numel());
    }
    if (const SlimTensor* factors = op.sample_weights) {
      factors_ = contiguous_as(*factors, DType::Float64);
    }
    out_ = empty({count_, width_}, weight_.dtype());
    bag_of_ = zeros(lists_bags_ ? Dims(indices_.sizes()) : Dims{0});
    sizes_ = zeros({count_});
    winners_ = op.mode == EmbeddingBag::Max ? zeros(out_.sizes()) : sizes_;
  }

  std::array<SlimTensor, 4> run() const {
    constexpr int64_t kGrain = 1 << 15;
    parallel_for(count_, kGrain * count_ / (indices_.numel() * width_ + 1), [&](int64_t begin, int64_t end) {
      if (op_.mode != EmbeddingBag::Max && !factors_.defined()) {
        add_in_registers(begin, end);
      } else {
        kernels_.sum_dtype == DType::Float32 ? reduce<float>(begin, end) : reduce<double>(begin, end);
      }
    });
    const DType dtype = op_.index_dtype;
    return {out_, to(bag_of_, dtype, kCpu), to(sizes_, dtype, kCpu), clone(to(winners_, dtype, kCpu))};
  }

 private:
  int64_t start(int64_t bag) const { return bag < offsets_.numel() ? offsets_.data<int64_t>()[bag] : indices_.numel(); }

  // Calls take(i, row) for the rows of a bag that are not padding, and notes how many they are.
  template <class Take>
  void for_each_row(int64_t bag, const Take& take) const {
    const int64_t* const indices = indices_.data<int64_t>();
    const std::byte* const rows = weight_.bytes();
    const int64_t row_count = weight_.size(0);
    const int64_t row_stride = byte_stride(weight_, 0);
    const int64_t padding = op_.padding_index;
    const int64_t first = start(bag);
    const int64_t end = start(bag + 1);
    int64_t size = end - first;
    for (int64_t i = first; i < end; ++i) {
      const int64_t index = indices[i];
      if (index < 0 || index >= row_count) {
        ops::fail_out_of_range(index, 0, row_count);
      }
      if (index == padding) {
        --size;
      } else {
        take(i, rows + index * row_stride);
      }
    }
    sizes_.data<int64_t>()[bag] = size;
    if (lists_bags_) {
      std::fill(bag_of_.data<int64_t>() + first, bag_of_.data<int64_t>() + end, bag);
    }
  }

  std::byte* result(int64_t bag) const { return out_.bytes() + bag * width_ * kernels_.item_size; }

  void finish(int64_t bag, const std::byte* sums) const {
    const int64_t size = sizes_.data<int64_t>()[bag];
    const double scale = op_.mode == EmbeddingBag::Mean && size > 0 ? 1 / static_cast<double>(size) : 1;
    kernels_.finish(sums, 0, 1, width_, {result(bag), 0, nullptr, 0, scale});
  }

  void add_in_registers(int64_t begin, int64_t end) const {
    constexpr int64_t kAhead = 16;
    const bool direct = op_.mode == EmbeddingBag::Sum && kernels_.sum_dtype == out_.dtype();
    std::vector<std::byte> sums(width_ * kernels_.sum_size);
    PickedRows picked{weight_.bytes(), byte_stride(weight_, 0), weight_.size(0), width_, op_.padding_index};
    for (int64_t bag = begin; bag < end; ++bag) {
      picked.indices = indices_.data<int64_t>() + start(bag);
      picked.count = sizes_.data<int64_t>()[bag] = start(bag + 1) - start(bag);
      picked.ahead = std::min(kAhead, indices_.numel() - start(bag + 1));
      if (!kernels_.sum_rows(picked, direct ? result(bag) : sums.data()) || lists_bags_ || width_ == 0) {
        for_each_row(bag, [](int64_t /*i*/, const std::byte* /*row*/) {});  // for its checks and notes
      }
      if (!direct) {
        finish(bag, sums.data());
      }
    }
  }

  // For maxima and weighted sums.
  template <class Sum>
  void reduce(int64_t begin, int64_t end) const {
    std::vector<Sum> sums(width_);
    std::vector<Sum> row(width_);
    auto* const sum_bytes = reinterpret_cast<std::byte*>(sums.data());
    for (int64_t bag = begin; bag < end; ++bag) {
      std::ranges::fill(sums, 0);
      bool first = true;
      for_each_row(bag, [&](int64_t i, const std::byte* elements) {
        if (op_.mode != EmbeddingBag::Max) {
          kernels_.add_row(elements, width_, factors_.data<double>()[i], sum_bytes);
          return;
        }
        kernels_.widen(elements, width_, 1, reinterpret_cast<std::byte*>(row.data()));
        for (int64_t j = 0; j < width_; ++j) {
          if (first || row[j] > sums[j]) {
            sums[j] = row[j];
            winners_.data<int64_t>()[bag * width_ + j] = indices_.data<int64_t>()[i];
          }
        }
        first = false;
      });
      finish(bag, sum_bytes);
    }
  }

  const EmbeddingBag& op_;
  const Kernels& kernels_ = kernels_for(op_.weight.dtype());
  SlimTensor weight_ = with_dense_rows(op_.weight, op_.weight.dtype());
  SlimTensor indices_ = contiguous_as(op_.indices, DType::Int64);
  SlimTensor offsets_ = contiguous_as(op_.offsets, DType::Int64);
  bool lists_bags_ = lists_bags(op_);
  int64_t count_ = op_.bags;
  int64_t width_ = weight_.size(1);
  SlimTensor factors_, out_, bag_of_, sizes_, winners_;
};

}  // namespace

std::array<SlimTensor, 4> embedding_bag(const EmbeddingBag& op) { return Bags(op).run(); }

SlimTensor embedding_renorm(const SlimTensor& self, const SlimTensor& indices, double max_norm, double norm_type) {
  const SlimTensor wanted = contiguous_as(indices, DType::Int64);
  const SlimTensor wide = empty({self.size(1)}, DType::Float64);
  const std::span values(wide.data<double>(), wide.numel());
  SlimTensor out = clone(self);
  for (const int64_t index : std::span(wanted.data<int64_t>(), wanted.numel())) {
    copy(wide, select(self, 0, index));
    double norm = norm_type == -HUGE_VAL ? HUGE_VAL : 0;
    for (const double value : values) {
      norm = norm_type == HUGE_VAL ? std::max(norm, std::abs(value))
             : norm_type == -HUGE_VAL
                 ? std::min(norm, std::abs(value))
                 : norm + (value == 0 && norm_type == 0 ? 0 : std::pow(std::abs(value), norm_type));
    }
    norm = std::isinf(norm_type) || norm_type == 0 ? norm : std::pow(norm, 1 / norm_type);
    if (norm > max_norm) {
      std::ranges::transform(values, values.begin(), [&](double value) { return value * max_norm / (norm + 1e-7); });
      copy(select(out, 0, index), wide);
    }
  }
  return out;
}

SlimTensor dequantized_rows(const SlimTensor& table, const SlimTensor& indices, int bits) {
  const int64_t code_bytes = table.size(1) - bits;  // the scale and the bias are float32 for 8 bits, float16 for 4
  const SlimTensor rows = with_dense_rows(table, DType::UInt8);
  const SlimTensor wanted = contiguous_as(indices, DType::Int64);
  SlimTensor out = empty({wanted.numel(), code_bytes * 8 / bits}, DType::Float32);
  zero(out);
  for (int64_t i = 0; i < wanted.numel(); ++i) {
    const int64_t index = wanted.data<int64_t>()[i];
    require(index < table.size(0), "index ", index, " is out of range for ", table);
    if (index < 0) {
      continue;
    }
    const uint8_t* codes = rows.data<uint8_t>() + index * rows.stride(0);
    const auto factor = [&](int at) {
      const auto* bytes = reinterpret_cast<const std::byte*>(codes + code_bytes + at * bits / 2);
      return bits == 8 ? load_unaligned<float>(bytes) : static_cast<float>(load_unaligned<Half>(bytes));
    };
    const float scale = factor(0);
    const float bias = factor(1);
    float* row = out.data<float>() + i * out.size(1);
    for (int64_t j = 0; j < out.size(1); ++j) {
      row[j] = static_cast<float>(bits == 8 ? codes[j] : codes[j / 2] >> j % 2 * 4 & 15) * scale + bias;
    }
  }
  return out;
}

}  // namespace slim::cpu
