// torchao's int4 weights, rearranged into compact blocks with their own scales and offsets.
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "core/parallel.h"
#include "cpu/gemm/compact.h"
#include "cpu/ops/operands.h"
#include "cpu/ops/quantized.h"

namespace slim::cpu {
namespace {

// libtorch packs `width` columns at a time, row by row. Which two share a byte depends on its instruction set.
struct TorchLayout {
  int64_t width = 32;
  bool far_pairs = false;  // in a whole block they are half of it apart, and not neighbours

  TorchLayout() {
    const char* chosen = std::getenv("ATEN_CPU_CAPABILITY");  // NOLINT(concurrency-mt-unsafe): nothing here sets it
    const std::string_view here = chosen != nullptr && *chosen != '\0' ? chosen : widest_isa();
    const std::string_view name = Int4Layout::current.empty() ? here : Int4Layout::current;
    if (name == "unknown") {
      fail(ErrorKind::Unsupported, "the layout of its int4 weights depends on the exporter's processor; set ",
           "ATEN_CPU_CAPABILITY to what torch.backends.cpu.get_cpu_capability() gave there, in lower case");
    }
#ifdef __x86_64__
    far_pairs = name == "avx2" || name == "avx512";
    width = name == "avx512" ? 64 : 32;
#else
    fail(ErrorKind::Unsupported, "the layout of int4 weights is not known for this processor (", name, ")");
#endif
  }
};

void rearrange(const SlimTensor& weight, const SlimTensor& scales, const CompactWeight& form, std::byte* packed) {
  const TorchLayout layout;
  const int64_t group = form.depth / scales.size(0);
  const int64_t block_bytes = form.block_bytes();
  parallel_for(form.columns / kBlockColumns, 1, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * kBlockColumns; column < end * kBlockColumns; ++column) {
      const int64_t j = column % layout.width;
      const int64_t half = std::min(layout.width, form.columns - (column - j)) / 2;
      const bool far = layout.far_pairs && 2 * half == layout.width;
      const std::byte* from = weight.bytes() + (column - j) * form.depth / 2 + (far ? j % half : j / 2);
      const int64_t shift = 4 * (far ? j / half : j % 2);
      const auto code = [&](int64_t k) { return from[k * half] >> shift & std::byte{15}; };
      std::byte* to = packed + column / kBlockColumns * form.panel_bytes() + column % kBlockColumns * 4;
      for (int64_t k = 0; k < form.depth; k += kBlockDepth, to += block_bytes) {
        for (int64_t i = 0; i < kBlockDepth / 2; ++i) {
          to[i / 4 * kBlockGroupBytes + i % 4] = code(k + i) | code(k + i + kBlockDepth / 2) << 4;
        }
        const float* pair = scales.data<float>() + (k / group * form.columns + column) * 2;
        std::memcpy(to + 4 * kBlockGroupBytes, pair, 4);
        std::memcpy(to + 5 * kBlockGroupBytes, pair + 1, 4);
      }
    }
  });
}

}  // namespace

SlimTensor int4_linear(const SlimTensor& input, const SlimTensor& weight, int64_t group, const SlimTensor& scales) {
  require(input.dim() == 2 && kind_of(input.dtype()) == DTypeKind::Float && input.item_size() <= 4,
          "the input must be a matrix of floats no wider than float32, got ", input);
  const int64_t depth = input.size(1);
  require(weight.dim() == 2 && weight.dtype() == DType::UInt8 && weight.is_contiguous() && weight.numel() > 0 &&
              weight.size(1) * 2 == depth && weight.size(0) % kBlockColumns == 0,
          "the weight for ", input, " must be contiguous uint8[a multiple of 16, ", depth / 2, "], got ", weight);
  require(group > 0 && group % kBlockDepth == 0 && depth % group == 0,
          "the size of a group must be a multiple of 32 that divides ", depth, ", got ", group);
  const Dims sizes{depth / group, weight.size(0), 2};
  require(scales.sizes() == sizes, "the scales and offsets must have the sizes ", sizes, ", got ", scales);

  CompactWeight b{CompactFormat::Int4Affine, depth, weight.size(0)};
  const auto fill = [&](std::byte* packed) { rearrange(weight, contiguous_as(scales, DType::Float32), b, packed); };
  if (is_constant(weight) && is_constant(scales)) {
    Dims key = b.key();
    for (const int64_t part : {copies_of(scales).version(), scales.storage_offset(), group}) {
      key.push_back(part);
    }
    b.data = copies_of(weight).get(weight, key, b.nbytes(), std::cref(fill));
  } else {
    b.data = Storage::allocate(b.nbytes(), kCpu);
    fill(b.data->data());
  }
  SlimTensor out = empty({input.size(0), b.columns}, input.dtype());
  if (out.numel() > 0) {
    compact_gemm(with_dense_rows(input, DType::Float32), b, kernels_for(out.dtype()),
                 {out.bytes(), byte_stride(out, 0)});
  }
  return out;
}

}  // namespace slim::cpu
