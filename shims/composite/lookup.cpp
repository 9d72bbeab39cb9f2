#include "entries/lookup.h"

#include "core/copy.h"
#include "core/parallel.h"
#include "core/views.h"
#include "cpu/gemm/compact.h"
#include "entries/indexing.h"

namespace slim::composite {

SlimTensor look_up(DeviceType on, const SlimTensor& table, const SlimTensor& ids) {
  require(table.dim() == 2 && ids.dtype() == DType::Int64, "expected a matrix and int64 ids, got ", table, " and ",
          ids);
  const SlimTensor dense = slim::contiguous(ids);
  const std::span<const int64_t> rows(dense.data<int64_t>(), dense.numel());
  for (const int64_t row : rows) {
    require(row >= 0 && row < table.size(0), "index ", row, " is out of range for ", table.size(0), " rows");
  }
  if (table.numel() == 0 || !is_compacted(table)) {
    return slim::contiguous(index_tensor(on, table, {dense}));
  }
  constexpr int64_t kGrain = 4;
  const CompactWeight weight = cpu::compact_copy(slim::transpose(table, 0, 1));
  Dims sizes = ids.sizes();
  sizes.push_back(weight.padded_depth());
  const SlimTensor padded = slim::empty(sizes, DType::Float32);
  parallel_for(std::ssize(rows), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      expand_column(weight, rows[i], padded.data<float>() + i * weight.padded_depth());
    }
  });
  return slim::contiguous(to(slim::narrow(padded, ids.dim(), 0, weight.depth), table.dtype(), kCpu));
}

}  // namespace slim::composite
