// Exact products of bytes, for quantized operators.
#include "cpu/isa/dot.h"
#include "cpu/isa/tile.h"
#include "cpu/isa/winograd.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {
namespace {

template <class Dot>
struct QuadStep : PackedStep {
  using Element = int8_t;
  using Lhs = std::conditional_t<Dot::kSigned, int8_t, uint8_t>;
  using Sums = Words;
  static constexpr int kDepth = 4;
  SLIM_INLINE static Words load_a(const std::byte* a) { return splat_word(a); }
  SLIM_INLINE static Words load_b(const std::byte* b) { return read<Words>(b); }
  SLIM_INLINE static Words multiply_add(Words a, Words b, Words sum) { return Dot::add(sum, a, b); }
};

#ifdef __AVX2__
SLIM_INLINE Shorts widen_bytes(const void* from) {
#ifdef __AVX512F__
  return Shorts(_mm512_cvtepi8_epi16(read<__m256i>(from)));
#else
  return Shorts(_mm256_cvtepi8_epi16(read<__m128i>(from)));
#endif
}

template <class T>
struct ShortStep : PackedStep {
  using Element = T;
  using Lhs = int16_t;
  using Sums = Words;
  static constexpr int kDepth = 2;
  SLIM_INLINE static Words load_a(const std::byte* a) { return splat_word(a); }
  SLIM_INLINE static Words load_b(const std::byte* b) { return kSize<T> == 1 ? Words(widen_bytes(b)) : read<Words>(b); }
  SLIM_INLINE static Words multiply_add(Words a, Words b, Words sum) { return sum + multiply_pairs(a, b); }
};
#endif

// Where Dot needs it, `b` is made unsigned by adding 128. A column may be taken twice at the end.
template <class Dot>
void dot_bytes(const std::byte* a, const std::byte* b, int64_t stride, int64_t depth, int64_t columns,
               std::byte* sums) {
  constexpr int kCount = 4;
  const Words shift = Words{} + (Dot::kSigned ? 0 : 0x80808080);
  Words excess{};
  for (int64_t k = 0; k + kVectorBytes <= depth; k += kVectorBytes) {
    excess = Dot::add(excess, shift, read<Words>(a + k));
  }
  for (int64_t first = 0; first < columns; first += kCount) {
    const auto column = [&](int i) __attribute__((always_inline)) { return first + i < columns ? first + i : first; };
    Words lanes[kCount] = {};
    int64_t k = 0;
    for (; k + kVectorBytes <= depth; k += kVectorBytes) {
      const auto x = read<Words>(a + k);
      SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
        lanes[i] = Dot::add(lanes[i], read<Words>(b + column(i) * stride + k) ^ shift, x);
      }
    }
    SLIM_UNROLL for (int i = 0; i < kCount; ++i) {
      auto sum = add_lanes<uint32_t, kLanes<float>>(lanes[i] - excess);
      for (int64_t rest = k; rest < depth; ++rest) {
        sum = settled(sum + read<int8_t>(a + rest) * read<int8_t>(b + column(i) * stride + rest));
      }
      write(sums + column(i) * 4, sum);
    }
  }
}

template <class Step, class Dot>
consteval Backend exact_backend(const WinogradKernels& winograd = {}) {
  Backend backend = packed_backend<Step>();
  backend.dot_columns = dot_bytes<Dot>;
  backend.winograd2 = winograd;
  return backend;
}

constexpr Backend kQuads = exact_backend<QuadStep<FullDot>, FullDot>();
#ifdef __AVX2__
// Without VNNI products are of int16 anyway, which has room for Winograd's transforms.
constexpr Backend kTransformed = packed_backend<ShortStep<int16_t>>();
constexpr Backend kShorts = exact_backend<ShortStep<int8_t>, ShortDot>(
    {winograd_operand<int8_t, 3, 4, Shorts, widen_bytes>, winograd_operand<int16_t, 4, 4, Shorts>,
     winograd_exact_output, &kTransformed});
#endif

}  // namespace

void offer_exact([[maybe_unused]] const Abilities& has, Backends& table) {
  table.exact = &kQuads;
#ifdef __AVX2__
  table.exact = has.byte_dots ? &kQuads : &kShorts;
#endif
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
