#include "cpu/convert.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/item.h"
#include "cpu/kernels.h"

namespace slim::cpu {
namespace {

// A type that holds every value of T.
template <class T>
using WideInteger = std::conditional_t<sizeof(T) < sizeof(int32_t), int32_t,
                                       std::conditional_t<std::is_same_v<T, uint32_t>, int64_t, T>>;
template <class T>
using Wide = std::conditional_t<
    kIsComplex<T>, Complex<double>,
    std::conditional_t<kIsReducedFloat<T>, float, std::conditional_t<std::is_integral_v<T>, WideInteger<T>, T>>>;

template <class To, class From>
[[gnu::always_inline]] inline void convert_each(std::byte* __restrict dst, int64_t dst_step,
                                                const std::byte* __restrict src, int64_t src_step, int64_t count) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const To value = convert<To>(load_unaligned<From>(src + i * src_step));
    memcpy(dst + i * dst_step, &value, sizeof(To));
  }
}

// For a contiguous destination. A constant count and constant steps are what let the compiler vectorise.
template <class To, class From, int64_t kSrcStep = sizeof(From)>
[[gnu::always_inline]] inline void convert_run(std::byte* __restrict dst, const std::byte* __restrict src,
                                               int64_t count) {
  constexpr int64_t kBatch = 32;
  for (; count >= kBatch; count -= kBatch, dst += kBatch * sizeof(To), src += kBatch * kSrcStep) {
    convert_each<To, From>(dst, sizeof(To), src, kSrcStep, kBatch);
  }
  convert_each<To, From>(dst, sizeof(To), src, kSrcStep, count);
}

template <class To, class From>
void convert_row(std::byte* dst, int64_t dst_step, const std::byte* src, int64_t src_step, int64_t count) {
  if (dst_step == sizeof(To) && src_step == sizeof(From)) {
    convert_run<To, From>(dst, src, count);
  } else {
    convert_each<To, From>(dst, dst_step, src, src_step, count);
  }
}

template <class T>
void move_row(std::byte* dst, int64_t dst_step, const std::byte* src, int64_t src_step, int64_t count) {
  if (dst_step == sizeof(T) && src_step == sizeof(T)) {
    memcpy(dst, src, count * sizeof(T));
  } else if (dst_step == sizeof(T) && src_step == 0) {
    convert_run<T, T, 0>(dst, src, count);
  } else {
    convert_each<T, T>(dst, dst_step, src, src_step, count);
  }
}

#ifdef __x86_64__
// Between float and a 16-bit float, eight at a time.
template <class To, class From>
[[gnu::target("avx2,f16c")]] void convert_row_avx2(std::byte* dst, int64_t dst_step, const std::byte* src,
                                                   int64_t src_step, int64_t count) {
  const int64_t done = dst_step == sizeof(To) && src_step == sizeof(From) ? count / 8 * 8 : 0;
  for (int64_t i = 0; i < done; i += 8) {
    if constexpr (std::is_same_v<To, float>) {
      const __m128i narrow = _mm_loadu_si128(reinterpret_cast<const __m128i*>(src + i * 2));
      _mm256_storeu_ps(reinterpret_cast<float*>(dst + i * 4),
                       std::is_same_v<From, Half>
                           ? _mm256_cvtph_ps(narrow)
                           : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16)));
    } else {
      const __m256 wide = _mm256_loadu_ps(reinterpret_cast<const float*>(src + i * 4));
      __m128i narrow = _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT);
      if constexpr (std::is_same_v<To, BFloat16>) {
        using Words [[gnu::vector_size(32)]] = uint32_t;
        const auto bits = reinterpret_cast<Words>(wide);
        const auto rounded = reinterpret_cast<__m256i>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
        const __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(wide, wide, _CMP_UNORD_Q));
        const __m256i codes = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7fc0), nan);
        narrow = _mm_packus_epi32(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
      }
      _mm_storeu_si128(reinterpret_cast<__m128i*>(dst + i * 2), narrow);
    }
  }
  convert_each<To, From>(dst + done * dst_step, dst_step, src + done * src_step, src_step, count - done);
}
#endif

template <class To, class From>
RowCopy best_row() {
#ifdef __x86_64__
  using Other = std::conditional_t<std::is_same_v<To, float>, From, To>;
  if constexpr ((std::is_same_v<To, float> || std::is_same_v<From, float>) &&
                (std::is_same_v<Other, Half> || std::is_same_v<Other, BFloat16>)) {
    if (&isa() != &portable::kKernels && __builtin_cpu_supports("f16c")) {
      return convert_row_avx2<To, From>;
    }
  }
#endif
  return convert_row<To, From>;
}

}  // namespace

RowConverter::RowConverter(DType to, DType from) {
  if (to == from) {
    constexpr std::array kBySize{move_row<uint8_t>, move_row<uint16_t>, move_row<uint32_t>, move_row<uint64_t>,
                                 move_row<Complex<uint64_t>>};
    first_ = kBySize[__builtin_ctzll(item_size(to))];
    return;
  }
  dispatch(from, [&]<class From>() {
    using Middle = Wide<From>;
    first_ = best_row<Middle, From>();
    wide_size_ = sizeof(Middle);
    if (to != kDTypeOf<Middle>) {
      (std::is_same_v<From, Middle> ? first_ : second_) =
          dispatch(to, []<class To>() { return best_row<To, Middle>(); });
    }
  });
}

void RowConverter::operator()(std::byte* dst, int64_t dst_step, const std::byte* src, int64_t src_step,
                              int64_t count) const {
  if (second_ == nullptr) {
    first_(dst, dst_step, src, src_step, count);
    return;
  }
  constexpr int64_t kChunk = 256;
  alignas(64) std::array<std::byte, kChunk * sizeof(Complex<double>)> wide;  // NOLINT(*-member-init)
  for (int64_t i = 0; i < count; i += kChunk) {
    const int64_t length = std::min(kChunk, count - i);
    first_(wide.data(), wide_size_, src + i * src_step, src_step, length);
    second_(dst + i * dst_step, dst_step, wide.data(), wide_size_, length);
  }
}

}  // namespace slim::cpu
