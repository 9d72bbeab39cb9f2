// The tables of integer kernels for the instruction set that SLIM_ISA names.
#include "cpu/isa/compact.h"
#include "cpu/isa/exact.h"
#include "cpu/isa/winograd.h"

namespace slim::cpu::SLIM_ISA {
namespace {

// A tile of integers also holds a block's products and their operands in registers.
template <CompactFormat kFormat, class Dot, int... kRow>
consteval CompactKernels make_compact(std::integer_sequence<int, kRow...> /*rows*/) {
  using L = Layout<kFormat>;
  using Used = std::conditional_t<L::kFloats, void, Dot>;
  constexpr int kPanels = kBlockVectors < kPanelVectors ? kPanelVectors / kBlockVectors : 1;
  constexpr int kRows = kBlockVectors > kPanelVectors ? 2 : L::kFloats ? kTileRows : 4;
  CompactKernels kernels{.row_block_bytes = L::kRowBytes,
                         .tile_rows = kRows,
                         .tile_panels = kPanels,
                         .tile = {compact_tile<kFormat, Used, (kRow < kRows ? kRow + 1 : kRows), kPanels>...},
                         .prepare = prepare < L::kAffine ? CompactFormat::Int4 : kFormat >,
                         .pack = nullptr};
  if constexpr (!L::kAffine) {
    kernels.pack = pack_block<kFormat>;
  }
  return kernels;
}

template <class Dot, class Step = QuadStep<Dot>>
consteval IntegerKernels make_kernels(const WinogradKernels& winograd = {}) {
  constexpr std::make_integer_sequence<int, kTileRows> kRows;
  Kernels exact = tile_kernels<Step>(kRows);
  exact.winograd2 = winograd;
  return {{make_compact<CompactFormat::BFloat16, Dot>(kRows), make_compact<CompactFormat::Int8, Dot>(kRows),
           make_compact<CompactFormat::Int4, Dot>(kRows), make_compact<CompactFormat::Int4Affine, Dot>(kRows)},
          exact,
          dot_bytes<std::conditional_t<Dot::kInPairs, ShortDot, Dot>>,
          requantize,
          float_range};
}

}  // namespace

#ifdef __AVX2__
// Without VNNI products are of int16 anyway, which has room for Winograd's transforms.
constexpr Kernels kShortKernels = tile_kernels<ShortStep<int16_t>>(std::make_integer_sequence<int, kTileRows>());
constinit const IntegerKernels kIntegerKernels = make_kernels<PairDot, ShortStep<int8_t>>(
    {winograd_operand<int8_t, 3, 4, Shorts, widen_bytes>, winograd_operand<int16_t, 4, 4, Shorts>,
     winograd_exact_output, &kShortKernels});
constinit const IntegerKernels kVnniKernels = make_kernels<QuadDot>();
#elif defined(__aarch64__)
constinit const IntegerKernels kIntegerKernels = make_kernels<SignedDot>();
#else
constinit const IntegerKernels kIntegerKernels = make_kernels<QuadDot>();
#endif

}  // namespace slim::cpu::SLIM_ISA
