// The layouts of weights that are held in few bits. The vector loops include this, so it defines no function.
//
// A compact weight is a series of panels of kBlockColumns columns. A panel is a head and a series of blocks of
// kBlockDepth rows, padded with zeros. That is the same for every instruction set, and folders store it. In each group
// of 64 bytes, a column has four:
//   BFloat16     16 groups of two values
//   Int8         8 groups of four values. The head has each column's scale as float32, then its values' sum as int32
//   Int8Rotated  the same, of the weight after the rotation below, and so with an even number of blocks
//   Int8Blocks   8 groups of four values plus 128, then each column's scale as bfloat16. Folders of 0.1 and 0.2 have it
//   Int4         4 groups of four values plus 8 in the low halves, and those 16 rows on in the high; scales as above
//   Int4Affine   the same values, then each column's scale and then its offset as float32
//
// The rotation spreads an outlier over the depth, so that one scale can serve a whole row or column. It has two steps.
//   1. Of each run of kRotated values, those whose bits are set in kRotationSigns are negated. The run is then
//      multiplied by Sylvester's Hadamard matrix.
//   2. The runs are taken in groups, of the first of kRotationGroups that divides their number: 3^i × 2^j. Every fourth
//      run of a group is negated if j > 1. Across the runs, the group is then multiplied by the Kronecker product of i
//      matrices I - 2/3 of order 3, and one Hadamard matrix of order 2^j.
// Activations are rotated and multiplied by kRotationShrink, so that no sum overflows. The weight's scales undo both
// that and the growth of the two operands, which leaves the product unchanged.
#pragma once

#include <cstdint>

namespace slim {

enum class CompactFormat : uint8_t { BFloat16, Int8, Int8Rotated, Int8Blocks, Int4, Int4Affine };
inline constexpr int kCompactFormats = 6;
inline constexpr int64_t kBlockDepth = 32;
inline constexpr int64_t kBlockColumns = 16;
inline constexpr int64_t kBlockGroupBytes = 4 * kBlockColumns;
inline constexpr int64_t kBlockBytes[kCompactFormats] = {1024, 512, 512, 544, 288, 384};  // NOLINT(*-c-arrays)
inline constexpr int64_t kHeadBytes[kCompactFormats] = {0, 128, 128, 0, 0, 0};            // NOLINT(*-c-arrays)

inline constexpr int64_t kRotated = 64;
// The matrix turns these signs into values of one size. So it spreads a run's mean too, and does not gather it.
inline constexpr uint64_t kRotationSigns = 0x963c5af066ccaa00;
inline constexpr int kRotationGroups[] = {12, 9, 8, 6, 4, 3, 2, 1};  // NOLINT(*-c-arrays)
inline constexpr float kRotationShrink = 0x1p-10;

}  // namespace slim
