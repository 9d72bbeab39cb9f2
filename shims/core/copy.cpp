#include "core/copy.h"

#include <cstring>

#include "core/blocked.h"
#include "core/views.h"

namespace slim {
namespace {

void copy_same_sizes(const SlimTensor& dst, const SlimTensor& src, bool non_blocking) {
  if (dst.numel() == 0) {
    return;
  }
  DeviceBackend& backend = backend_for(dst.device().is_cpu() ? src.device().type : dst.device().type);
  if (!may_overlap(dst, src)) [[likely]] {
    backend.copy(dst, src, non_blocking);
  } else if (dst.bytes() != src.bytes() || dst.dtype() != src.dtype() || dst.strides() != src.strides()) {
    backend.copy(dst, clone(src), non_blocking);
  }
}

// Whether a copy is one short run of bytes in the CPU's memory, with nothing to refuse.
bool is_short_move(const SlimTensor& dst, const SlimTensor& src) {
  constexpr size_t kMostBytes = 4096;
  if (!dst.device().is_cpu() || !src.device().is_cpu() || dst.storage()->read_only() || is_blocked(src) ||
      dst.dtype() != src.dtype() || dst.dim() != src.dim() || dst.numel() == 0 || dst.span_bytes() > kMostBytes) {
    return false;
  }
  int64_t stride = 1;
  for (size_t d = dst.sizes().size(); d-- > 0; stride *= dst.sizes()[d]) {
    if (src.sizes()[d] != dst.sizes()[d] || src.strides()[d] != stride || dst.strides()[d] != stride) {
      return false;
    }
  }
  return true;
}

[[gnu::noinline]] void copy_any(const SlimTensor& dst, const SlimTensor& src, bool non_blocking) {
  require_writable(dst);
  if (dst.dtype() != src.dtype() &&
      (kind_of(dst.dtype()) == DTypeKind::Opaque || kind_of(src.dtype()) == DTypeKind::Opaque)) {
    fail(ErrorKind::Unsupported, "there is no conversion from ", src.dtype(), " to ", dst.dtype());
  }
  if (is_blocked(src)) [[unlikely]] {
    copy(dst, readable(src), non_blocking);
  } else if (dst.sizes() == src.sizes()) [[likely]] {
    copy_same_sizes(dst, src, non_blocking);
  } else {
    copy_same_sizes(dst, expand(src, dst.sizes()), non_blocking);
  }
}

}  // namespace

void copy(const SlimTensor& dst, const SlimTensor& src, bool non_blocking) {
  if (is_short_move(dst, src)) {
    memmove(dst.bytes(), src.bytes(), dst.span_bytes());
  } else {
    copy_any(dst, src, non_blocking);
  }
}

void zero(const SlimTensor& dst) {
  require(!dst.storage()->read_only(), "the destination ", dst, " is read-only");
  if (dst.numel() == 0) {
    return;
  }
  DeviceBackend& backend = backend_for(dst.device().type);
  if (dst.is_dense()) {
    backend.zero(dst);
    return;
  }
  const SlimTensor value = empty({}, dst.dtype(), dst.device());
  backend.zero(value);
  backend.copy(dst, expand(value, dst.sizes()), false);
}

SlimTensor copy_as(const SlimTensor& src, IntSpan strides, DType dtype, Device device) {
  SlimTensor dst = empty_strided(src.sizes(), strides, dtype, device);
  copy(dst, src);
  return dst;
}

SlimTensor clone(const SlimTensor& src) {
  return copy_as(src, dense_strides_like(src.sizes(), src.strides()), src.dtype(), src.device());
}

SlimTensor clone_preserve_strides(const SlimTensor& src) {
  const Dims span{static_cast<int64_t>(src.span_bytes()) / src.item_size()};
  return as_strided(clone(reinterpret(src, span, Dims{1}, 0)), src.sizes(), src.strides(), 0);
}

SlimTensor contiguous(const SlimTensor& src) {
  return src.is_contiguous() ? src : copy_as(src, contiguous_strides(src.sizes()), src.dtype(), src.device());
}

SlimTensor to(const SlimTensor& src, DType dtype, Device device) {
  if (src.dtype() == dtype && src.device() == device) {
    return src;
  }
  return copy_as(src, dense_strides_like(src.sizes(), src.strides()), dtype, device);
}

CopyLoops copy_loops(const SlimTensor& dst, const SlimTensor& src) {
  Dims order;
  for (int64_t d = dst.dim(); d-- > 0;) {
    if (dst.size(d) != 1) {
      order.push_back(d);
    }
  }
  std::ranges::sort(order, {}, [&](int64_t d) { return dst.stride(d); });

  CopyLoops loops;
  for (const int64_t d : order) {
    if (!loops.sizes.empty() && dst.stride(d) == loops.dst_strides.back() * loops.sizes.back() &&
        src.stride(d) == loops.src_strides.back() * loops.sizes.back()) {
      loops.sizes.back() *= dst.size(d);
    } else {
      loops.sizes.push_back(dst.size(d));
      loops.dst_strides.push_back(dst.stride(d));
      loops.src_strides.push_back(src.stride(d));
    }
  }
  if (loops.sizes.empty()) {
    return {{1}, {1}, {1}};
  }
  return loops;
}

}  // namespace slim
