// Products with pairs of bfloat16. With AVX512-BF16's dot product, which the portable set imitates, the left operand is
// rounded too. Without, it stays float32 and each half of a pair is widened in turn.
#include "cpu/isa/one_row.h"
#include "cpu/isa/tile.h"

#if defined(__AVX512F__) || (defined(__x86_64__) && !defined(__AVX2__))
#define SLIM_PAIR_DOTS
#endif

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {
namespace {

using Floats = Vector<float>;

SLIM_INLINE Floats half_of(Words pairs, int half) { return Floats(half == 0 ? pairs << 16 : pairs & 0xffff0000); }

struct HalvesStep : CompactStep {
  using Element = BFloat16;
  using Lhs = float;
  using Sums = Floats;
  static constexpr int kDepth = 2, kParts = 2;
  SLIM_INLINE static Floats load_a(const std::byte* a) { return splat(read<float>(a)); }
  SLIM_INLINE static Floats load_b(const std::byte* b, int part) { return half_of(read<Words>(b), part); }
  SLIM_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
  SLIM_INLINE static void store_two(std::byte* to, Floats first, Floats second) {
    write(to, first);
    write(to + kVectorBytes, second);
  }
};

#ifdef SLIM_PAIR_DOTS
// Assembly keeps the instructions out of the compiler's flags, which other processors share.
template <class Layout>
struct PairStep : Layout {
  using Element = BFloat16;
  using Lhs = BFloat16;
  using Sums = Floats;
  static constexpr int kDepth = 2;
  SLIM_INLINE static Floats load_a(const std::byte* a) { return Floats(Words{} + read<uint32_t>(a)); }
  SLIM_INLINE static Floats load_b(const std::byte* b, int /*part*/ = 0) { return load<float>(b); }
  SLIM_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
#ifdef __AVX512F__
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + half_of(Words(a), 1) * half_of(Words(b), 1) + half_of(Words(a), 0) * half_of(Words(b), 0);
#endif
  }
  SLIM_INLINE static void store_two(std::byte* to, Floats first, Floats second) {
#ifdef __AVX512F__
    asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first) : "v"(second));
    write(to, first);
#else
    store<BFloat16>(to, first);
    store<BFloat16>(to + kVectorBytes / 2, second);
#endif
  }
};
#endif

void pack_panel(std::byte* values, int64_t depth, std::byte* panel) {
  for (int64_t k = 0; k < depth; k += 2, values += 2 * kBlockGroupBytes, panel += kBlockGroupBytes) {
    for (int64_t at = 0; at < kBlockGroupBytes; at += kVectorBytes) {
      write(panel + at,
            bfloat16_bits(load<float>(values + at)) | bfloat16_bits(load<float>(values + kBlockGroupBytes + at)) << 16);
    }
  }
}

// It may write zeros up to a whole block beyond each run's end.
template <class Step>
void round_runs(const Runs& runs, RowScale /*scale*/, std::byte* to, int64_t to_stride) {
  constexpr int64_t kItem = kSize<typename Step::Lhs>;
  const int64_t length = runs.length;
  const std::byte* from = runs.data;
  for (int64_t run = runs.count; run > 0; --run, from += runs.stride, to += to_stride) {
    int64_t k = 0;
    for (; k + 2 * kLanes<float> <= length; k += 2 * kLanes<float>) {
      Step::store_two(to + k * kItem, load<float>(from + 4 * k), load<float>(from + 4 * k + kVectorBytes));
    }
    if (const int64_t rest = length - k; rest > 0) {
      Step::store_two(
          to + k * kItem, Floats(read_lanes(from + 4 * k, smaller(rest, kLanes<float>))),
          rest > kLanes<float> ? Floats(read_lanes(from + 4 * k + kVectorBytes, rest - kLanes<float>)) : Floats{});
    }
  }
}

template <class Step>
void round_rows(const Runs& rows, std::byte* to, int64_t to_stride, RowScale* /*scales*/, std::byte* /*spare*/) {
  round_runs<Step>(rows, {}, to, to_stride);  // which pads an odd depth
}

// The loop over a row also finds the next one's maximum.
template <class Step>
void exponentiate_rows(const Runs& scores, std::byte* to, int64_t to_stride, float* maxima, float* totals) {
  const int64_t keys = scores.length;
  const std::byte* row = scores.data;
  Floats most = splat(kMinusInfinity<float>);
  const auto extend = [&](const std::byte* two) __attribute__((always_inline)) {
    most = larger(most, larger(load<float>(two), load<float>(two + kVectorBytes)));
  };
  for (int64_t k = 0; k < keys; k += 2 * kLanes<float>) {
    extend(row + 4 * k);
  }
  for (int64_t r = 0; r < scores.count; ++r, row += scores.stride, to += to_stride) {
    most = largest_lane(most);
    maxima[r] = most[0];
    const Floats shift = shift_for<float>(most);
    const std::byte* next = r + 1 < scores.count ? row + scores.stride : row;
    most = splat(kMinusInfinity<float>);
    Floats sum{};
    const auto take = [&]<int kCount>(int64_t k) __attribute__((always_inline)) {
      Floats weights[kCount];
      SLIM_EACH { weights[i] = settled((load<float>(row + 4 * (k + i * kLanes<float>)) - shift) * kLog2E); }
      rough_exp2(weights);
      SLIM_UNROLL for (int i = 0; i < kCount; i += 2, k += 2 * kLanes<float>) {
        extend(next + 4 * k);
        sum += weights[i] + weights[i + 1];
        Step::store_two(to + k * kSize<typename Step::Lhs>, weights[i], weights[i + 1]);
      }
    };
    constexpr int kAtOnce = kPanelVectors == 4 ? 6 : 2;
    int64_t k = 0;
    for (; k + kAtOnce * kLanes<float> <= keys; k += kAtOnce * kLanes<float>) {
      take.template operator()<kAtOnce>(k);
    }
    for (; k < keys; k += 2 * kLanes<float>) {
      take.template operator()<2>(k);
    }
    totals[r] = add_lanes<float, kLanes<float>>(sum);
  }
}

template <class Step>
constexpr CompactBackend kCompact{.step_depth = 2,
                                  .tile_rows = kTileRows,
                                  .block_bytes = kBlockDepth * kSize<typename Step::Lhs>,
                                  .fuses = true,
                                  .multiply = multiply_compact<Step>,
                                  .pack = pack_panel,
                                  .round_rows = round_rows<Step>,
                                  .round_runs = round_runs<Step>,
                                  .exponentiate = exponentiate_rows<Step>};

#ifdef SLIM_PAIR_DOTS
consteval Backend packed_pairs() {
  Backend backend = packed_backend<PairStep<PackedStep>>();
  backend.finish = finish<BFloat16>;
  backend.dot_columns = dot_columns<BFloat16>;
  backend.add_rows = add_rows<BFloat16>;
  return backend;
}
constexpr Backend kPacked = packed_pairs();
#endif

}  // namespace

void offer_pairs([[maybe_unused]] const Abilities& has, Backends& table) {
  table.compact[static_cast<int>(CompactFormat::BFloat16)] = &kCompact<HalvesStep>;
#ifdef SLIM_PAIR_DOTS
  if (has.pair_dots) {
    table.compact[static_cast<int>(CompactFormat::BFloat16)] = &kCompact<PairStep<CompactStep>>;
    table.bfloat16_pairs = &kPacked;
  }
#endif
}

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
