// Integer dot products within the 32-bit lanes of a vector. Unsigned lanes make sums wrap.
#pragma once

#include "cpu/isa/vector.h"

#if defined(__SSE2__) && !defined(__AVX2__)
#include <emmintrin.h>
#endif

namespace slim::cpu::SLIM_ISA {

using Shorts = VectorOf<int16_t, 2 * kLanes<float>>::Type;
using UnsignedShorts = VectorOf<uint16_t, 2 * kLanes<float>>::Type;

SLIM_INLINE Words splat_word(const std::byte* from) { return Words{} + read<uint32_t>(from); }

// To nearest, ties to even, for values below 2^22.
SLIM_INLINE Integers rounded(Vector<float> values) {
  constexpr float kRounder = 0x1.8p23;
  return Integers(Words(values + kRounder) - 0x4b400000);
}

// The two products of int16 in each lane, added.
SLIM_INLINE Words multiply_pairs(Words a, Words b) {
#if defined(__AVX512F__)
  return Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  return Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  return Words((Integers(a << 16) >> 16) * (Integers(b << 16) >> 16)) +
         Words((Integers(a) >> 16) * (Integers(b) >> 16));
#endif
}

// Each policy adds, in every lane, the four products of the bytes of `u` and the signed bytes of `s`. Those of `u` are
// unsigned, unless kSigned.

// Even and odd bytes are multiplied as int16, which is exact.
struct ShortDot {
  static constexpr bool kSigned = false;
  SLIM_INLINE static Words add(Words sum, Words u, Words s) {
    return settled(sum + multiply_pairs(u & 0x00ff00ff, Words(Shorts(UnsignedShorts(s) << 8) >> 8)) +
                   multiply_pairs(Words(UnsignedShorts(u) >> 8), Words(Shorts(s) >> 8)));
  }
};

// VNNI's instruction, which is exact. The portable set imitates it, and so runs the very templates that VNNI does.
// Assembly keeps it out of the compiler's flags, which other processors share.
struct QuadDot {
  static constexpr bool kInPairs = false, kSigned = false;
  SLIM_INLINE static Words add(Words sum, Words u, Words s) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(u), "v"(s));
    return sum;
#elif defined(__AVX2__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(u), "x"(s));
    return sum;
#else
    return ShortDot::add(sum, u, s);
#endif
  }
};

#ifdef __AVX2__
// Without VNNI, each two neighbouring products meet in an int16 first. The caller must see that they fit.
struct PairDot {
  static constexpr bool kInPairs = true, kSigned = false;
  SLIM_INLINE static Words add_pairs(Words pairs, Words u, Words s) {
#ifdef __AVX512F__
    return Words(UnsignedShorts(pairs) + UnsignedShorts(_mm512_maddubs_epi16(__m512i(u), __m512i(s))));
#else
    return Words(UnsignedShorts(pairs) + UnsignedShorts(_mm256_maddubs_epi16(__m256i(u), __m256i(s))));
#endif
  }
  SLIM_INLINE static Words widen(Words pairs) { return multiply_pairs(pairs, Words{} + 0x00010001); }
  SLIM_INLINE static Words add(Words sum, Words u, Words s) { return settled(sum + widen(add_pairs(Words{}, u, s))); }
};
#endif

#ifdef __aarch64__
// Without the dot product extension, the same sums come from products in int16.
struct SignedDot {
  static constexpr bool kInPairs = false, kSigned = true;
  SLIM_INLINE static Words add(Words sum, Words u, Words s) {
#ifdef __ARM_FEATURE_DOTPROD
    return Words(vdotq_s32(int32x4_t(sum), int8x16_t(u), int8x16_t(s)));
#else
    const int16x8_t low = vmull_s8(vget_low_s8(int8x16_t(u)), vget_low_s8(int8x16_t(s)));
    const int16x8_t high = vmull_high_s8(int8x16_t(u), int8x16_t(s));
    return settled(sum + Words(vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high))));
#endif
  }
};
#endif

// The one that takes four bytes at once, if the processor can.
#ifdef __aarch64__
using FullDot = SignedDot;
#else
using FullDot = QuadDot;
#endif

SLIM_INLINE Words magnitude_bits(Vector<float> values) { return Words(values) & 0x7fffffff; }

inline constexpr float kLeastMagnitude = 1e-35F;  // below it, the inverse of a scale could overflow

SLIM_INLINE Vector<float> inverse_of(Vector<float> scale) {
  return Vector<float>(magnitude_bits(scale)) > kLeastMagnitude ? 1 / scale : Vector<float>{};
}

// Stores the low byte of each lane.
SLIM_INLINE void store_bytes(std::byte* to, Integers values) {
#if defined(__AVX512F__)
  write(to, _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(values)));
#elif defined(__AVX2__)
  const __m256i low = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0c080400));
  write(to, _mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1))));
#elif defined(__aarch64__)
  write(to, Words(vqtbl1q_u8(uint8x16_t(values), uint8x16_t(Words{} + 0x0c080400)))[0]);
#else
  write(to, __builtin_convertvector(values, VectorOf<int8_t, kLanes<float>>::Type));
#endif
}

}  // namespace slim::cpu::SLIM_ISA
