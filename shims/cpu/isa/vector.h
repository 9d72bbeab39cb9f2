// Vectors of the widest kind that the compiler's flags allow.
//
// Everything in this folder lies in the namespace SLIM_ISA and calls only builtins and always-inline functions, so
// that no code for one instruction set can be linked in place of another's.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <type_traits>
#include <utility>

#include "cpu/kernels.h"

#define SLIM_INLINE [[gnu::always_inline]] inline
// Loops over registers must be unrolled for their arrays to stay out of memory.
#define SLIM_UNROLL _Pragma("GCC unroll 16")

namespace slim::cpu::SLIM_ISA {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

// Vectors across a panel: a tile's sums take three quarters of the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kPanelVectors = 4;
#else
inline constexpr int kPanelVectors = 2;
#endif

template <class T, int kCount>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(T) * kCount)]] = T;
};

template <class T>
using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;
template <class T>
inline constexpr int64_t kSize = sizeof(T);
template <class T>
inline constexpr int64_t kLanes = kVectorBytes / kSize<Sum<T>>;
// The vector in which elements of T are computed.
template <class T>
using Vector = typename VectorOf<Sum<T>, kLanes<T>>::Type;

using Words = VectorOf<uint32_t, kLanes<float>>::Type;
using Integers = VectorOf<int32_t, kLanes<float>>::Type;
using HalfWords = VectorOf<uint16_t, kLanes<float>>::Type;

template <class T>
SLIM_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
SLIM_INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

template <class T>
SLIM_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

// Into the level 2 cache only. For a stream from memory that is faster, since more lines can be under way at once.
SLIM_INLINE void prefetch_far(const std::byte* from) { __builtin_prefetch(from, 0, 2); }

// Keeps the compiler from regrouping a run of additions, which would change floats or spill integers to memory.
template <class V>
SLIM_INLINE V settled(V sum) {
#ifdef __x86_64__
  asm("" : "+v"(sum));
#elif defined(__aarch64__)
  asm("" : "+w"(sum));
#endif
  return sum;
}

// a × b + c, which is fused either everywhere or nowhere. Left to itself, the compiler decides anew in each place.
SLIM_INLINE Vector<float> times_plus(Vector<float> a, Vector<float> b, Vector<float> c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return settled(a * b) + c;
#endif
}

// These two give `b` if either is NaN.
template <class V>
SLIM_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
SLIM_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

template <class T>
SLIM_INLINE Sum<T> load_one(const std::byte* from) {
  return static_cast<Sum<T>>(read<T>(from));
}

SLIM_INLINE Words zero_extend(HalfWords narrow) {
#if defined(__AVX512F__)
  return bits_as<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, bits_as<__m256i>(narrow)));
#elif defined(__AVX2__)
  return bits_as<Words>(_mm256_cvtepu16_epi32(bits_as<__m128i>(narrow)));
#elif defined(__aarch64__)
  return Words(vmovl_u16(uint16x4_t(narrow)));
#else
  return __builtin_convertvector(narrow, Words);
#endif
}

// A byte for each lane.
SLIM_INLINE Words sign_extend(const std::byte* from) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_cvtepi8_epi32(0xffff, read<__m128i>(from)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
#elif defined(__aarch64__)
  return Words(vmovl_s16(vget_low_s16(vmovl_s8(int8x8_t(vdup_n_u32(read<uint32_t>(from)))))));
#else
  return Words(__builtin_convertvector(read<VectorOf<int8_t, kLanes<float>>::Type>(from), Integers));
#endif
}

SLIM_INLINE Vector<float> to_floats(Words sums) { return __builtin_convertvector(Integers(sums), Vector<float>); }

template <class T>
SLIM_INLINE Vector<T> load(const std::byte* from) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return bits_as<Vector<T>>(zero_extend(read<HalfWords>(from)) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, read<__m256i>(from));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(read<__m128i>(from));
#elif defined(__aarch64__)
    return vcvt_f32_f16(read<float16x4_t>(from));
#else
    // Multiplying by 2^112 moves the exponent's bias, and normalises subnormals.
    const Words bits = zero_extend(read<HalfWords>(from));
    const Words shifted = (bits & 0x7fff) << 13;
    const auto finite = bits_as<Words>(bits_as<Vector<T>>(shifted) * 0x1p112F);
    return bits_as<Vector<T>>((shifted >= 0x0f800000 ? shifted | 0x7f800000 : finite) | (bits >> 15 << 31));
#endif
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return to_floats(sign_extend(from));
  } else {
    return read<Vector<T>>(from);
  }
}

SLIM_INLINE Words bfloat16_bits(Vector<float> values) {
  const auto bits = bits_as<Words>(values);
  return (bits & 0x7fffffff) > 0x7f800000 ? Words{} + 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Rounds to nearest, ties to even.
template <class T>
SLIM_INLINE void store(std::byte* to, Vector<T> values) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    write(to, __builtin_convertvector(bfloat16_bits(values), HalfWords));
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    write(to, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    write(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
    write(to, vcvt_f16_f32(values));
#else
    for (int i = 0; i < kLanes<T>; ++i) {
      write(to + i * kSize<T>, Half(values[i]));
    }
#endif
  } else {
    write(to, values);
  }
}

// 0, 1, 2, ... as integers as wide as S.
template <class S>
SLIM_INLINE auto lane_numbers() {
  typename VectorOf<std::conditional_t<kSize<S> == 8, int64_t, int32_t>, kLanes<S>>::Type numbers{};
  SLIM_UNROLL for (int i = 0; i < kLanes<S>; ++i) { numbers[i] = i; }
  return numbers;
}

template <class V, class Lanes>
SLIM_INLINE V pick_lanes(V values, Lanes lanes) {
#ifdef __clang__
  return __builtin_shufflevector(values, lanes);
#else
  return __builtin_shuffle(values, lanes);
#endif
}

// Gives every lane the result of combining all.
template <class V, class Combine>
SLIM_INLINE V across_lanes(V values, const Combine& combine) {
  SLIM_UNROLL for (int apart = kLanes<float> / 2; apart > 0; apart /= 2) {
    values = combine(values, pick_lanes(values, lane_numbers<float>() ^ apart));
  }
  return values;
}

template <class V>
SLIM_INLINE V largest_lane(V values) {
  return across_lanes(values, [](V a, V b) __attribute__((always_inline)) { return larger(a, b); });
}

// The first `count` lanes of four bytes, at least one, with zeros for the rest, whose memory is not touched.
SLIM_INLINE Words read_lanes(const std::byte* from, int64_t count) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_loadu_epi32((1U << count) - 1, from));
#else
  if (count == kLanes<float>) {
    return read<Words>(from);
  }
#ifdef __AVX2__
  return Words(_mm256_maskload_epi32(reinterpret_cast<const int*>(from),
                                     __m256i(lane_numbers<float>() < static_cast<int>(count))));
#else
  return Words{read<uint32_t>(from), count > 1 ? read<uint32_t>(from + 4) : 0,
               count > 2 ? read<uint32_t>(from + 8) : 0};
#endif
#endif
}

SLIM_INLINE void write_lanes(std::byte* to, Words values, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1U << count) - 1, __m512i(values));
#else
  if (count == kLanes<float>) {
    write(to, values);
    return;
  }
#ifdef __AVX2__
  _mm256_maskstore_epi32(reinterpret_cast<int*>(to), __m256i(lane_numbers<float>() < static_cast<int>(count)),
                         __m256i(values));
#else
  SLIM_UNROLL for (int64_t i = 0; i < kLanes<float> - 1; ++i) {
    if (i < count) {
      write(to + 4 * i, values[i]);
    }
  }
#endif
#endif
}

// Interleaves the lanes of a and b, from lane kFirst of each.
template <int kFirst, class V, int... kLane>
SLIM_INLINE V zip(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
}

template <class T, int kCount>
SLIM_INLINE T add_lanes(typename VectorOf<T, kCount>::Type values) {
  if constexpr (kCount == 2) {
    return values[0] + values[1];
  } else {
    struct Halves {
      typename VectorOf<T, kCount / 2>::Type low, high;
    };
    const auto halves = bits_as<Halves>(values);
    return add_lanes<T, kCount / 2>(halves.low + halves.high);
  }
}

}  // namespace slim::cpu::SLIM_ISA
