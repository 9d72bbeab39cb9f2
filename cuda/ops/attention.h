// Attention on a GPU, and what sets libtorch's three fused kinds apart.
#pragma once

#include "core/ops/attention.h"

namespace slim::cuda {

// Each kind has its own layout of results, and its own logsumexp for a query that sees no key.
enum class AttentionKind : uint8_t { Flash, Efficient, Cudnn };

struct AttentionOptions {
  AttentionKind kind;
  bool wants_logsumexp = true;
  // Whether the diagonal of a causal mask or a window ends at the last key, rather than starting at the first.
  bool ends_aligned = false;
  // How many keys a query sees on each side of the diagonal; negative for all.
  int64_t window_left = -1, window_right = -1;
};

// The output, as [batch, heads, queries, value depth], and the logsumexp.
std::array<SlimTensor, 2> attention(const ops::Attention& op, const AttentionOptions& options);

}  // namespace slim::cuda
