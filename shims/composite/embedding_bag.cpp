#include "entries/embedding_bag.h"

#include "composite/selecting.h"
#include "core/views.h"
#include "cpu/ops/layers.h"
#include "cuda/ops/ops.h"

namespace slim::composite {
namespace {

// The sum of each bag. `mapping` gives each index's row in a table that was pruned, or -1.
SlimTensor quantized_bag(DeviceType on, int bits, const SlimTensor& table, const SlimTensor& indices,
                         const SlimTensor* offsets, const SlimTensor* factors, const SlimTensor* mapping,
                         bool include_last_offset) {
  require(table.dim() == 2 && table.dtype() == DType::UInt8 && table.size(1) >= bits, "expected a packed table, got ",
          table);
  require(indices.dim() == (offsets != nullptr ? 1 : 2), "expected a vector of indices with offsets, or a matrix ",
          "without; got ", indices);
  const bool pruned = mapping != nullptr && mapping->numel() != 1;  // one element stands for no mapping
  const SlimTensor flat = reshape(indices, Dims{indices.numel()});
  check_indices(flat);
  const SlimTensor rows = cpu::dequantized_rows(table, pruned ? take_along(on, *mapping, 0, flat) : flat, bits);
  const SlimTensor starts =
      offsets != nullptr ? *offsets : indices_from(indices.size(0), [&](int64_t i) { return i * indices.size(1); });
  const SlimTensor weights = factors != nullptr ? reshape(*factors, Dims{-1}) : SlimTensor();
  return embedding_bag(on, rows, indices_from(flat.numel(), std::identity()), starts, false, 0, false,
                       factors != nullptr ? &weights : nullptr, include_last_offset && offsets != nullptr, -1)[0];
}

}  // namespace

std::array<SlimTensor, 4> embedding_bag(DeviceType on, const SlimTensor& weight, const SlimTensor& indices,
                                        const SlimTensor& offsets, bool, int64_t mode, bool,
                                        const SlimTensor* per_sample_weights, bool include_last_offset,
                                        int64_t padding_idx) {
  return pick(on, cpu::embedding_bag, cuda::embedding_bag)(
      ops::check_embedding_bag(weight, indices, offsets, mode, per_sample_weights, include_last_offset, padding_idx));
}

std::array<SlimTensor, 4> embedding_bag_forward_only(DeviceType on, const SlimTensor& weight, const SlimTensor& indices,
                                                     const SlimTensor& offsets, bool scale_grad_by_freq, int64_t mode,
                                                     bool sparse, const SlimTensor* per_sample_weights,
                                                     bool include_last_offset, int64_t padding_idx) {
  return embedding_bag(on, weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights,
                       include_last_offset, padding_idx);
}

SlimTensor embedding_renorm(DeviceType, const SlimTensor& self, const SlimTensor& indices, double max_norm,
                            double norm_type) {
  require(
      self.dim() == 2 && kind_of(self.dtype()) == DTypeKind::Float && kind_of(indices.dtype()) == DTypeKind::Integer,
      "cannot look up ", indices, " in ", self);
  return cpu::embedding_renorm(self, indices, max_norm, norm_type);
}

#define SLIM_QUANTIZED_BAG(name, bits)                                                                                 \
  SlimTensor name(DeviceType on, const SlimTensor& weight, const SlimTensor& indices, const SlimTensor* offsets, bool, \
                  int64_t, bool pruned_weights, const SlimTensor* per_sample_weights,                                  \
                  const SlimTensor* compressed_indices_mapping, bool include_last_offset) {                            \
    return quantized_bag(on, bits, weight, indices, offsets, per_sample_weights,                                       \
                         pruned_weights ? compressed_indices_mapping : nullptr, include_last_offset);                  \
  }
SLIM_QUANTIZED_BAG(embedding_bag_byte_rowwise_offsets, 8)
SLIM_QUANTIZED_BAG(embedding_bag_4bit_rowwise_offsets, 4)
#undef SLIM_QUANTIZED_BAG

}  // namespace slim::composite
