// 3×3 convolution with stride 1 by Winograd's method. Where the direct sum takes 9 products for an output, patches of
// 2×2 outputs take 4 and round as well. Patches of 4×4 take 2.25, and have about twice the error.
#pragma once

#include "cpu/gemm/gemm.h"

namespace slim::cpu {

// Whether these operands of gemm() are such a convolution's, and the method is faster for their sizes.
bool suits_winograd(const Backend& backend, const GemmRows& a, const GemmColumns& b);

// As gemm(), which it calls where the operands or their values do not suit. The epilogue scales nothing, and its addend
// is one row. Floats may be written twice, so with operands that suit, their residual must not be the output.
void convolve_rows(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out);

}  // namespace slim::cpu
