// Weights in one of oneDNN's blocked layouts, as frozen models hold them.
//
// A blocked storage keeps oneDNN's bytes but stands for a dense array: the strides of its views describe that array.
// So a weight stays in its file until a kernel packs it, and is never held decoded as well. copy() decodes a blocked
// source; whoever else reads the bytes of one goes through readable().
#pragma once

#include "core/tensor.h"

namespace slim {

struct BlockedLayout {
  DType dtype;
  Dims sizes, padded_sizes;
  Dims order;  // of the dimensions in the dense array, outermost first
  // Each dimension is cut into parts, outermost first. These give a part's dimension, size and stride in the bytes.
  Dims part_dims, part_sizes, part_strides;
  size_t nbytes;
  SlimTensor scales = {};  // if it is defined, the bytes are dense floats, and each equal part has one of these factors
  PackedCopies* unscaled_copies = nullptr;  // then those of the weight whose bytes they are,
  int64_t unscaled_offset = 0;              // and its storage offset
};

// A non-owning tensor over `data`, which oneDNN's serialized memory `descriptor` describes. Refuses a descriptor that
// it does not understand or that disagrees with the other arguments.
SlimTensor from_blocked_blob(void* data, IntSpan sizes, DType dtype, std::span<const uint8_t> descriptor);

// Makes a new storage, which holds the same bytes as the blocked `like`, stand for the same array.
void adopt_blocked_layout(Storage& storage, const Storage& like, bool file_backed);

// Makes a new, dense tensor blocked as it is, so that operators take it as they took the weight that it replaces.
void mark_blocked(const SlimTensor& dense);

// The same, and it then stands for its values times `scales`, one for each slice of its outermost dimension.
// It lies on the memory of the constant `weight`, and must not outlive that.
void mark_scaled(const SlimTensor& dense, const SlimTensor& weight, SlimTensor scales);

inline bool is_blocked(const SlimTensor& tensor) { return tensor.storage()->blocked_layout() != nullptr; }

inline bool is_scaled(const SlimTensor& tensor) {
  return is_blocked(tensor) && tensor.storage()->blocked_layout()->scales.defined();
}

// The same view of a constant before any scales, and the copies that are kept of that.
std::pair<SlimTensor, PackedCopies&> unscaled(const SlimTensor& constant);

// Whether readable() of a part of it costs only that part.
inline bool reads_in_parts(const SlimTensor& tensor) { return !is_blocked(tensor) || is_scaled(tensor); }

// The tensor itself, or if it is blocked, the same view of a decoded copy.
SlimTensor readable(const SlimTensor& tensor);

}  // namespace slim
