// Every dtype is compared through unsigned keys of the same order, so there is one sort and one search.
#include "cpu/ops/sort.h"

#include <cmath>

#include "core/ops/elementwise.h"
#include "core/parallel.h"
#include "cpu/ops/indexing.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGrain = 1 << 12;

constexpr uint64_t kSign = uint64_t{1} << 63;

// Of a double's bits. Both zeros get one key, and so do all NaNs.
uint64_t key_of(uint64_t bits) {
  const uint64_t magnitude = bits & ~kSign;
  return std::isnan(bits_as<double>(bits)) ? UINT64_MAX : kSign + (bits >= kSign ? -magnitude : magnitude);
}

// Contiguous.
SlimTensor keys_of(const SlimTensor& input, bool descending = false) {
  SlimTensor keys = copy_as(input, contiguous_strides(input.sizes()), widest_like(input.dtype()), kCpu);
  const bool floats = keys.dtype() == DType::Float64;
  const uint64_t bias = input.dtype() == DType::UInt64 ? 0 : kSign;
  const uint64_t flip = descending ? UINT64_MAX : 0;
  for (uint64_t& key : std::span(keys.data<uint64_t>(), keys.numel())) {
    key = (floats ? key_of(key) : key ^ bias) ^ flip;
  }
  return keys;
}

// A key above its index: no two are equal, so any sort of them is stable.
using Entry = __uint128_t;

// float32 needs no copy: its keys are made as they are needed, and a strip that is all past the bound is skipped.
struct FloatKeys {
  static constexpr int64_t kStrip = 16;
  const float* values;
  float sign;  // -1 for descending

  uint64_t operator[](int64_t i) const {
    return key_of(bits_as<uint64_t>(double{values[i]})) ^ (sign < 0 ? UINT64_MAX : 0);
  }
  // Whether all keys of the strip at `first` are greater than the i-th.
  bool all_after(int64_t first, int64_t i) const {
    const float bound = sign * values[i];
    int after = 0;
    for (int64_t j = 0; j < kStrip; ++j) {
      after += sign * values[first + j] > bound ? 1 : 0;
    }
    return after == kStrip;
  }
};

// Sorts the `count` smallest into `best`. It holds about twice that many at most, so few keys get past the bound.
template <class Keys>
void smallest(Keys keys, int64_t length, int64_t count, std::vector<Entry>& best) {
  const auto trim = [&] {
    std::nth_element(best.begin(), best.begin() + count - 1, best.end());
    best.resize(count);
  };
  const bool few = count <= 16;  // which are kept in order all along
  best.clear();
  uint64_t bound = UINT64_MAX;
  for (int64_t i = 0; i < length; ++i) {
    if constexpr (std::is_same_v<Keys, FloatKeys>) {
      constexpr int64_t kStrip = FloatKeys::kStrip;
      while (i % kStrip == 0 && bound != UINT64_MAX && i + kStrip < length &&
             keys.all_after(i, static_cast<int64_t>(best[count - 1]))) {
        i += kStrip;
      }
    }
    if (const uint64_t key = keys[i]; key <= bound) {
      best.push_back(Entry{key} << 64 | static_cast<uint64_t>(i));
      for (size_t at = best.size() - 1; few && at > 0 && best[at] < best[at - 1]; --at) {
        std::swap(best[at], best[at - 1]);
      }
      if (std::ssize(best) == (few ? count + 1 : 2 * count + 16)) {
        few ? best.pop_back() : trim();
        bound = static_cast<uint64_t>(best.back() >> 64);
      }
    }
  }
  if (std::ssize(best) > count) {
    trim();
  }
  std::sort(best.begin(), best.end());
}

}  // namespace

std::array<SlimTensor, 2> sort(const ops::Sort& op) {
  if (op.values.numel() == 0) {
    return op.results();
  }
  const SlimTensor lines = transpose(op.input, op.dim, -1);
  const bool floats = lines.dtype() == DType::Float32;
  const SlimTensor keys = floats ? contiguous(lines) : keys_of(lines, op.descending);
  const SlimTensor wanted = transpose(op.indices, op.dim, -1);
  const SlimTensor found = wanted.is_contiguous() ? wanted : empty(wanted.sizes(), DType::Int64);
  const int64_t length = keys.size(-1);
  parallel_for(keys.numel() / length, kGrain / length, [&](int64_t begin, int64_t end) {
    std::vector<Entry> best;
    for (int64_t line = begin; line < end; ++line) {
      floats
          ? smallest(FloatKeys{keys.data<float>() + line * length, op.descending ? -1.F : 1.F}, length, op.count, best)
          : smallest(keys.data<uint64_t>() + line * length, length, op.count, best);
      std::ranges::transform(best, found.data<int64_t>() + line * op.count,
                             [](Entry entry) { return static_cast<int64_t>(entry); });
    }
  });
  copy(wanted, found);
  gather_along(op.values, op.input, op.dim, op.indices);
  return op.results();
}

SlimTensor searchsorted(const SlimTensor& sequence, const SlimTensor& values, bool right, DType out_dtype) {
  const bool shared = sequence.dim() == 1;
  const bool floats = kind_of(values.dtype()) == DTypeKind::Float;
  const SlimTensor bounds = keys_of(sequence);
  const SlimTensor keys = keys_of(values);
  const SlimTensor out = empty(values.sizes(), DType::Int64);
  const int64_t length = sequence.size(-1);
  parallel_for(out.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t* line = bounds.data<uint64_t>() + (shared ? 0 : i / values.size(-1) * length);
      const uint64_t key = keys.data<uint64_t>()[i];
      const bool after_equals = right || (floats && key == UINT64_MAX);  // NaN goes last
      const auto before = [&](uint64_t bound) { return after_equals ? bound <= key : bound < key; };
      out.data<int64_t>()[i] = std::partition_point(line, line + length, before) - line;
    }
  });
  return to(out, out_dtype, kCpu);
}

void count_in_bins(const SlimTensor& counts, const SlimTensor& input, const ops::Bins& bins) {
  const SlimTensor values = contiguous_as(input, DType::Float64);
  for (const double value : std::span(values.data<double>(), values.numel())) {
    if (const int64_t bin = bins.of(value); bin >= 0) {
      ++counts.data<int64_t>()[bin];
    }
  }
}

}  // namespace slim::cpu
