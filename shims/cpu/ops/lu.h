// LU decomposition of square matrices with partial pivoting, and the solves that use it.
// Matrices are batches of float64 or complex128, each column-major and one after another.
#pragma once

#include "core/tensor.h"

namespace slim::cpu {

// In place. `pivots` is int32, with the row that each step exchanged, from 1 as in LAPACK.
void lu_factor(const SlimTensor& matrices, const SlimTensor& pivots);
// Replaces each B with the X of AX = B, or of AᴴX = B. Throws if a pivot is out of range.
void lu_solve(const SlimTensor& factors, const SlimTensor& pivots, const SlimTensor& sides, bool adjoint);

// An int32 for each matrix: the sign of its exchanges of rows; and where its first pivot of 0 is, from 1, or 0.
SlimTensor lu_signs(const SlimTensor& pivots);
SlimTensor lu_first_zeros(const SlimTensor& diagonals);

}  // namespace slim::cpu
