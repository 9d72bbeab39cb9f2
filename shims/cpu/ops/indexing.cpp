#include "cpu/ops/indexing.h"

#include <cmath>
#include <cstring>

#include "core/ops/elementwise.h"
#include "core/parallel.h"
#include "cpu/kernels.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/scan.h"
#include "cpu/walk.h"

namespace slim::cpu {
namespace {

using ops::Reduce;

// A run of picked elements, and their partners in a tensor that is not indexed. Offsets and steps count elements.
struct Run {
  std::byte* base;
  const int64_t* picked;  // from `base`
  std::byte* other;
  int64_t other_step, count;
  bool dense;  // on both sides; only the first of `picked` is then given
};
using RunKernel = void (*)(const Run&);

// Positions that differ in the leading dimensions that no index moves cannot pick the same element.
int64_t independent_parts(const SlimTensor& base) {
  int64_t parts = 1;
  for (int64_t d = 0; d < base.dim() && (base.stride(d) != 0 || base.size(d) == 1); ++d) {
    parts *= base.size(d);
  }
  return parts;
}

void for_each_run(const ops::Indexed& indexed, const SlimTensor& other, Walk::Order order, RunKernel kernel) {
  constexpr size_t kFirstAxis = 2;
  std::vector<Dims> strides{other.strides(), indexed.base.strides()};
  for (const ops::Indexed::Axis& axis : indexed.axes) {
    strides.push_back(axis.indices.strides());
  }
  const Walk walk(other.sizes(), strides, order);
  bool dense = walk.step(0) == 1 && walk.step(1) == 1;
  for (size_t i = kFirstAxis; i < strides.size(); ++i) {
    dense &= walk.step(i) == 0;
  }
  const int64_t size = other.item_size();
  walk.run(
      [&](const int64_t* offsets, int64_t count) {
        std::array<int64_t, Walk::kLongestRun> picked;
        const int64_t needed = dense ? 1 : count;
        for (int64_t i = 0, at = offsets[1], step = walk.step(1); i < needed; ++i, at += step) {
          picked[i] = at;
        }
        size_t operand = kFirstAxis;
        for (const ops::Indexed::Axis& axis : indexed.axes) {
          const int64_t* index = axis.indices.data<int64_t>() + offsets[operand];
          const int64_t step = walk.step(operand++);
          const int64_t length = axis.size;
          const int64_t stride = axis.stride;
          const int64_t least = indexed.wraps ? -length : 0;
          for (int64_t i = 0; i < needed; ++i, index += step) {
            if (*index < least || *index >= length) [[unlikely]] {
              ops::fail_out_of_range(*index, axis.dim, axis.size);
            }
            picked[i] += (*index < 0 ? *index + length : *index) * stride;
          }
        }
        kernel({indexed.base.bytes(), picked.data(), other.bytes() + offsets[0] * size, walk.step(0), count, dense});
      },
      order == Walk::Order::RowMajor ? independent_parts(indexed.base) : 0);
}

template <bool kGather>
void move_bytes(std::byte* picked, std::byte* other, size_t nbytes) {
  std::memcpy(kGather ? other : picked, kGather ? picked : other, nbytes);
}

template <bool kGather, int64_t kSize>
void move_run(const Run& shared) {
  const Run run = shared;  // which no store can change
  if (run.dense) {
    move_bytes<kGather>(run.base + run.picked[0] * kSize, run.other, run.count * kSize);
    return;
  }
  for (int64_t i = 0; i < run.count; ++i) {
    move_bytes<kGather>(run.base + run.picked[i] * kSize, run.other + i * run.other_step * kSize, kSize);
  }
}

template <bool kGather>
void move(const ops::Indexed& indexed, const SlimTensor& other) {
  constexpr std::array<RunKernel, 5> kBySize{move_run<kGather, 1>, move_run<kGather, 2>, move_run<kGather, 4>,
                                             move_run<kGather, 8>, move_run<kGather, 16>};
  for_each_run(indexed, other, kGather ? Walk::Order::Any : Walk::Order::RowMajor,
               kBySize[__builtin_ctzll(other.item_size())]);
}

// Integers are added and multiplied unsigned, so that they wrap.
template <Reduce kReduce, class T>
T combine(T element, T value) {
  using Value = std::conditional_t<kIsReducedFloat<T>, float, T>;
  using Operand = std::conditional_t<std::is_integral_v<T>, uint64_t, Value>;
  if constexpr (kReduce == Reduce::Sum || kReduce == Reduce::Product) {
    const auto a = convert<Operand>(element);
    const auto b = convert<Operand>(value);
    return convert<T>(kReduce == Reduce::Sum ? a + b : a * b);
  } else {
    const auto old = convert<Value>(element);
    const auto given = convert<Value>(value);
    return (kReduce == Reduce::Max ? given > old : given < old) || std::isnan(given) ? value : element;
  }
}

template <class T, Reduce kReduce>
void reduce_run(const Run& run) {
  auto* const elements = reinterpret_cast<T*>(run.base);
  const auto* const values = reinterpret_cast<const T*>(run.other);
  int64_t i = 0;
  if constexpr (std::is_floating_point_v<T> && kReduce == Reduce::Sum) {
    constexpr int64_t kStrip = 8;  // a fixed count, which the compiler vectorises
    for (; run.dense && i + kStrip <= run.count; i += kStrip) {
      T* const strip = elements + run.picked[0] + i;
#pragma GCC ivdep
      for (int64_t j = 0; j < kStrip; ++j) {
        strip[j] += values[i + j];
      }
    }
  }
  for (; i < run.count; ++i) {
    T& element = elements[run.dense ? run.picked[0] + i : run.picked[i]];
    element = combine<kReduce>(element, values[i * run.other_step]);
  }
}

template <class F>
auto dispatch_number(DType dtype, const F& f) {
  return dispatch_among<float, double, BFloat16, Half, int64_t, int32_t, int16_t, int8_t, uint8_t, bool>(dtype, f);
}

// The commonest scatter: float32 rows, or single values, added to those that one list of indices picks. Each thread
// adds to its own rows, so the order of the sums stays. False, with nothing done, for any other.
bool add_to_rows(const ops::Indexed& target, const SlimTensor& values) {
  const bool wide = values.dim() == 2;
  if (values.dtype() != DType::Float32 || target.axes.size() != 1 || (values.dim() != 1 && !wide)) {
    return false;
  }
  const ops::Indexed::Axis& axis = target.axes[0];
  if (target.base.stride(0) != 0 || (wide && (axis.indices.stride(1) != 0 || target.base.stride(1) != 1 ||
                                              values.stride(1) != 1 || axis.stride < values.size(1)))) {
    return false;
  }
  constexpr int64_t kLeastWidth = 16;
  constexpr int64_t kGrain = 1 << 16;
  const int64_t width = wide ? values.size(1) : 1;
  parallel(width >= kLeastWidth ? values.numel() / kGrain : 1, [&](int thread, int team) {
    const auto add_row = kernels_for(DType::Float32).add_row;
    const int64_t size = axis.size;
    const int64_t first = size * thread / team;
    const int64_t end = size * (thread + 1) / team;
    const int64_t least = target.wraps ? -size : 0;
    const int64_t* index = axis.indices.data<int64_t>();
    auto* const rows = target.base.data<float>();
    const float* from = values.data<float>();
    const std::array steps{axis.indices.stride(0), values.stride(0), axis.stride};
    int64_t done = 0;
    if (width == 1 && steps == std::array<int64_t, 3>{1, 1, 1}) {  // up to the first index that needs more care
      const int64_t count = values.size(0);
#pragma GCC unroll 4
      for (; done < count; ++done) {
        if (static_cast<uint64_t>(index[done]) >= static_cast<uint64_t>(size)) {
          break;
        }
        rows[index[done]] += from[done];
      }
      index += done;
      from += done;
    }
    const auto each = [&](const auto& add) {
      for (int64_t left = values.size(0) - done; left > 0; --left, index += steps[0], from += steps[1]) {
        int64_t row = *index;
        if (static_cast<uint64_t>(row) >= static_cast<uint64_t>(size)) [[unlikely]] {
          if (row < least || row >= size) {
            ops::fail_out_of_range(row, axis.dim, size);
          }
          row += size;
        }
        add(row);
      }
    };
    if (width == 1) {
      each([&](int64_t row) { rows[row * steps[2]] += *from; });
      return;
    }
    each([&](int64_t row) {
      if (row >= first && row < end) {
        add_row(reinterpret_cast<const std::byte*>(from), width, 1,
                reinterpret_cast<std::byte*>(rows + row * steps[2]));
      }
    });
  });
  return true;
}

void reduce(const ops::Indexed& target, const SlimTensor& values, Reduce how) {
  if (how == Reduce::Sum && add_to_rows(target, values)) {
    return;
  }
  const RunKernel kernel = dispatch_number(values.dtype(), [&]<class T>() {
    return how == Reduce::Max       ? reduce_run<T, Reduce::Max>
           : how == Reduce::Min     ? reduce_run<T, Reduce::Min>
           : how == Reduce::Product ? reduce_run<T, Reduce::Product>
                                    : reduce_run<T, Reduce::Sum>;
  });
  for_each_run(target, values, Walk::Order::RowMajor, kernel);
}

// Divides each element of op.out by how many values it has summed.
void divide_by_counts(const ops::Scatter& op) {
  const SlimTensor counts = empty_strided(op.out.sizes(), op.out.strides(), DType::Int64, kCpu);
  copy(counts, Scalar(op.include_self ? 1 : 0).element(DType::Int64));
  ops::Indexed counted = op.target;
  counted.base = reinterpret(counts, counted.base.sizes(), counted.base.strides(), 0);
  reduce(counted, expand(Scalar(1).element(DType::Int64), op.values.sizes()), Reduce::Sum);

  const SlimTensor sums = contiguous_as(op.out, widest_like(op.out.dtype()));
  const SlimTensor divisors = contiguous(counts);
  for (int64_t i = 0; i < sums.numel(); ++i) {
    const int64_t count = std::max<int64_t>(divisors.data<int64_t>()[i], 1);
    if (sums.dtype() == DType::Float64) {
      sums.data<double>()[i] /= static_cast<double>(count);
    } else {
      int64_t& sum = sums.data<int64_t>()[i];
      sum = sum / count - (sum % count < 0 ? 1 : 0);
    }
  }
  copy(op.out, sums);
}

}  // namespace

void gather(const SlimTensor& out, const ops::Indexed& source) { move<true>(source, out); }

void gather_along(const SlimTensor& out, const SlimTensor& input, int64_t dim, const SlimTensor& indices) {
  Dims strides = input.strides();
  strides[dim] = 0;
  gather(out,
         {reinterpret(input, out.sizes(), strides, 0), {{indices, dim, input.size(dim), input.stride(dim)}}, false});
}

SlimTensor index(const SlimTensor& self, ops::IndexList indices) {
  ops::Gather op = ops::check_index(self, indices, nonzero);
  gather(op.out, op.source);
  return std::move(op.out);
}

void scatter(const ops::Scatter& op) {
  if (op.values.numel() == 0) {
    return;
  }
  if (op.reduce == Reduce::Assign) {
    move<false>(op.target, op.values);
    return;
  }
  if (!op.include_self) {
    // An extreme can start from any of the element's own values.
    const bool extreme = op.reduce == Reduce::Max || op.reduce == Reduce::Min;
    const SlimTensor neutral = Scalar(op.reduce == Reduce::Product ? 1 : 0).element(op.values.dtype());
    move<false>(op.target, extreme ? op.values : expand(neutral, op.values.sizes()));
  }
  reduce(op.target, op.values, op.reduce);
  if (op.reduce == Reduce::Mean) {
    divide_by_counts(op);
  }
}

void index_put(const SlimTensor& out, const SlimTensor& self, ops::IndexList indices, const SlimTensor& values,
               bool accumulate) {
  scatter(ops::begin_index_put(out, self, indices, values, accumulate, nonzero));
}

}  // namespace slim::cpu
