// The transforms of Winograd's F(2×2, 3×3) and F(4×4, 3×3). Their contracts are in cpu/backends.h.
//
// The first evaluates at 0, ±1 and infinity. The second takes ±5/8 and ±3/2, which halve the error of ±1 and ±2.
// All divisions are left to the outputs, of which there are fewest.
#pragma once

#include "cpu/backends.h"
#include "cpu/isa/vector.h"

// NOLINTBEGIN(*-c-arrays)
namespace slim::cpu::SLIM_ISA {

// One dimension of a transform. The lengths tell which: weights grow from 3, inputs keep theirs, and outputs shrink.
template <class V, int kFrom, int kTo>
SLIM_INLINE void winograd_line(const V (&x)[kFrom], V (&y)[kTo]) {
  constexpr float kA = 0.625, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;
  if constexpr (kFrom == 3 && kTo == 4) {
    y[0] = x[0];
    y[1] = x[0] + x[2] + x[1];
    y[2] = x[0] + x[2] - x[1];
    y[3] = x[2];
  } else if constexpr (kFrom == 4 && kTo == 4) {
    y[0] = x[0] - x[2];
    y[1] = x[1] + x[2];
    y[2] = x[2] - x[1];
    y[3] = x[1] - x[3];
  } else if constexpr (kFrom == 4) {
    if constexpr (std::is_same_v<V, Words>) {  // twice the result
      y[0] = x[0] + x[0] + x[1] + x[2];
      y[1] = x[1] - x[2] - x[3] - x[3];
    } else {
      y[0] = x[0] + (x[1] + x[2]) * 0.5F;
      y[1] = (x[1] - x[2]) * 0.5F - x[3];
    }
  } else if constexpr (kFrom == 3) {
    y[0] = x[0];
    y[1] = x[0] + kA2 * x[2] + kA * x[1];
    y[2] = x[0] + kA2 * x[2] - kA * x[1];
    y[3] = x[0] + kB2 * x[2] + kB * x[1];
    y[4] = x[0] + kB2 * x[2] - kB * x[1];
    y[5] = x[2];
  } else if constexpr (kTo == 6) {
    const V even_a = x[4] - kB2 * x[2], odd_a = x[3] - kB2 * x[1];
    const V even_b = x[4] - kA2 * x[2], odd_b = x[3] - kA2 * x[1];
    y[0] = x[4] - (kA2 + kB2) * x[2] + kA2 * kB2 * x[0];
    y[1] = even_a + kA * odd_a;
    y[2] = even_a - kA * odd_a;
    y[3] = even_b + kB * odd_b;
    y[4] = even_b - kB * odd_b;
    y[5] = x[5] - (kA2 + kB2) * x[3] + kA2 * kB2 * x[1];
  } else {
    constexpr float kOverA = 0.5F / (kA2 * (kA2 - kB2)), kOverB = 0.5F / (kB2 * (kB2 - kA2));
    const V even_a = (x[1] + x[2]) * kOverA, odd_a = (x[1] - x[2]) * (kA * kOverA);
    const V even_b = (x[3] + x[4]) * kOverB, odd_b = (x[3] - x[4]) * (kB * kOverB);
    y[0] = even_a + even_b + 1 / (kA2 * kB2) * x[0];
    y[1] = odd_a + odd_b;
    y[2] = kA2 * even_a + kB2 * even_b;
    y[3] = x[5] + kA2 * odd_a + kB2 * odd_b;
  }
}

// Both dimensions, for one vector of each run. Calls put(j, column) for each column of results.
template <class V, int kFrom, int kTo, V (*kLoad)(const void*) = read<V>, class Put>
SLIM_INLINE void winograd_square(const std::byte* from, int64_t down, int64_t across, const Put& put) {
  V rows[kFrom][kTo];
  SLIM_UNROLL for (int i = 0; i < kFrom; ++i, from += down) {
    V line[kFrom];
    SLIM_UNROLL for (int j = 0; j < kFrom; ++j) { line[j] = kLoad(from + j * across); }
    winograd_line(line, rows[i]);
    asm("" : "+r"(from));  // or the compiler keeps an address for each run, in memory
  }
  SLIM_UNROLL for (int j = 0; j < kTo; ++j) {
    V line[kFrom];
    V result[kTo];
    SLIM_UNROLL for (int i = 0; i < kFrom; ++i) { line[i] = rows[i][j]; }
    winograd_line(line, result);
    put(j, result);
  }
}

template <class V, int kCount>
SLIM_INLINE void write_column(std::byte*& to, const Square& square, const V (&column)[kCount]) {
  SLIM_UNROLL for (int i = 0; i < kCount; ++i) { write(to + i * square.down, column[i]); }
  to += square.across;
  asm("" : "+r"(to));
}

// From elements of T, which kLoad widens to a vector V.
template <class T, int kFrom, int kTo, class V = Vector<T>, V (*kLoad)(const void*) = read<V>>
WinogradKernels::Zeros winograd_operand(Square from, Square to, int64_t count) {
  constexpr int64_t kWideSize = sizeof(V{}[0]);
  Words empty{};
  Words masked{};
  for (int64_t i = 0; i < count; i += kVectorBytes / kWideSize) {
    if constexpr (kFrom == 3 && std::is_floating_point_v<T>) {
      // By their bits, since a subnormal may compare as 0.
      using Magnitudes = typename VectorOf<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>, kLanes<T>>::Type;
      Magnitudes least = ~Magnitudes{};
      Magnitudes any{};
      SLIM_UNROLL for (int tap = 0; tap < 9; ++tap) {
        const auto bits = read<Magnitudes>(from.data + i * kSize<T> + tap / 3 * from.down + tap % 3 * from.across) << 1;
        least = bits < least ? bits : least;
        any |= bits;
      }
      empty |= Words(any == 0);
      masked += Words((least == 0) & (any != 0)) >> 31;
    }
    std::byte* next = to.data + i * kWideSize;
    winograd_square<V, kFrom, kTo, kLoad>(from.data + i * kSize<T>, from.down, from.across,
                                          [&](int /*j*/, const auto& column)
                                              __attribute__((always_inline)) { write_column(next, to, column); });
  }
  if (add_lanes<uint32_t, kLanes<float>>(masked) >= kWinogradMasked) {
    return WinogradKernels::Taps;
  }
  return kTo == 6 && add_lanes<uint32_t, kLanes<float>>(empty >> 31) != 0 ? WinogradKernels::Squares
                                                                          : WinogradKernels::Harmless;
}

template <class S, int kSide>
bool winograd_output(Square from, Square to, int64_t count, const std::byte* bias) {
  using V = Vector<S>;
  V sizes[kSide][kSide] = {};
  for (int64_t at = 0; at < count * kSize<S>; at += kVectorBytes) {
    std::byte* next = to.data + at;
    const V addend = bias != nullptr ? load<S>(bias + at) : V{};
    winograd_square<V, kSide + 2, kSide>(from.data + at, from.down, from.across,
                                         [&](int j, V(&column)[kSide]) __attribute__((always_inline)) {
                                           SLIM_UNROLL for (int i = 0; i < kSide; ++i) {
                                             sizes[j][i] += larger(column[i], -column[i]);
                                             column[i] += addend;
                                           }
                                           write_column(next, to, column);
                                         });
  }
  S total = 0;
  S least = static_cast<S>(__builtin_inf());
  for (int pixel = 0; pixel < kSide * kSide; ++pixel) {
    const S size = add_lanes<S, kLanes<S>>(sizes[pixel / kSide][pixel % kSide]);
    total += size;
    least = size < least ? size : least;
  }
  return total * 0 == 0 && (kSide == 2 || least * (kSide * kSide * kWinogradContrast) >= total);
}

// Of int32 sums, for which there is no bias.
inline bool winograd_exact_output(Square from, Square to, int64_t count, const std::byte* /*bias*/) {
  for (int64_t at = 0; at < count * 4; at += kVectorBytes) {
    std::byte* next = to.data + at;
    winograd_square<Words, 4, 2>(from.data + at, from.down, from.across,
                                 [&](int /*j*/, const auto& column) __attribute__((always_inline)) {
                                   write_column(next, to, {Integers(column[0]) >> 2, Integers(column[1]) >> 2});
                                 });
  }
  return true;
}

template <class S, int kSide>
constexpr WinogradKernels kWinograd{winograd_operand<S, 3, kSide + 2>, winograd_operand<S, kSide + 2, kSide + 2>,
                                    winograd_output<S, kSide>};

}  // namespace slim::cpu::SLIM_ISA
// NOLINTEND(*-c-arrays)
