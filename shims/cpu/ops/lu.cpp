#include "cpu/ops/lu.h"

#include <Eigen/LU>
#include <vector>

#include "core/ops/parts.h"
#include "core/parallel.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// Calls body(index, matrix) for each of the batch.
template <class Body>
void for_each_matrix(const SlimTensor& batch, const Body& body) {
  constexpr int64_t kGrain = 1 << 16;
  const int64_t area = batch.size(-2) * batch.size(-1);
  const auto run = [&]<class T>(T* first) {
    parallel_for(batch.numel() / area, kGrain / (area * batch.size(-2) + 100), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        body(i, Eigen::Map<Matrix<T>>(first + i * area, batch.size(-2), batch.size(-1)));
      }
    });
  };
  if (batch.numel() > 0) {
    batch.dtype() == DType::Float64 ? run(batch.data<double>()) : run(batch.data<std::complex<double>>());
  }
}

// An int32 for each row of a contiguous batch, from function(row).
template <class T, class Function>
SlimTensor for_each_row(const SlimTensor& rows, const Function& function) {
  SlimTensor out = empty(ops::leading_sizes(rows, 1), DType::Int32);
  for (int64_t i = 0; i < out.numel(); ++i) {
    out.data<int32_t>()[i] = function(std::span(rows.data<T>() + i * rows.size(-1), rows.size(-1)));
  }
  return out;
}

}  // namespace

void lu_factor(const SlimTensor& matrices, const SlimTensor& pivots) {
  const int64_t n = matrices.size(-1);
  for_each_matrix(matrices, [&]<class T>(int64_t i, Eigen::Map<Matrix<T>> matrix) {
    const Eigen::PartialPivLU<Eigen::Ref<Matrix<T>>> lu(matrix);
    // Eigen tells where each row ends up. Only one series of exchanges gives that.
    std::vector<int> goals(lu.permutationP().indices().begin(), lu.permutationP().indices().end());
    for (int step = 0; step < n; ++step) {
      const auto found = std::find(goals.begin() + step, goals.end(), step);
      pivots.data<int32_t>()[i * n + step] = static_cast<int32_t>(found - goals.begin()) + 1;
      std::swap(*found, goals[step]);
    }
  });
}

void lu_solve(const SlimTensor& factors, const SlimTensor& pivots, const SlimTensor& sides, bool adjoint) {
  const int64_t n = factors.size(-1);
  for_each_matrix(sides, [&]<class T>(int64_t i, Eigen::Map<Matrix<T>> x) {
    const auto exchange = [&](int64_t step) {
      const int32_t row = pivots.data<int32_t>()[i * n + step];
      require(row >= 1 && row <= n, "pivot ", row, " is not from 1 to ", n);
      x.row(step).swap(x.row(row - 1));
    };
    Matrix<T> lu = Eigen::Map<const Matrix<T>>(factors.data<T>() + i * n * n, n, n);
    if (adjoint) {
      lu.adjointInPlace();
    }
    for (int64_t step = 0; step < n && !adjoint; ++step) {
      exchange(step);
    }
    // A column at a time, as the blocked solves would add four matrix products' worth of code.
    for (const auto& column : x.colwise()) {
      if (adjoint) {
        lu.template triangularView<Eigen::Lower>().solveInPlace(column);
        lu.template triangularView<Eigen::UnitUpper>().solveInPlace(column);
      } else {
        lu.template triangularView<Eigen::UnitLower>().solveInPlace(column);
        lu.template triangularView<Eigen::Upper>().solveInPlace(column);
      }
    }
    for (int64_t step = n - 1; step >= 0 && adjoint; --step) {
      exchange(step);
    }
  });
}

SlimTensor lu_signs(const SlimTensor& pivots) {
  return for_each_row<int32_t>(pivots, [](std::span<int32_t> row) {
    int32_t sign = 1;
    for (int32_t step = 0; step < std::ssize(row); ++step) {
      sign *= row[step] == step + 1 ? 1 : -1;
    }
    return sign;
  });
}

SlimTensor lu_first_zeros(const SlimTensor& diagonals) {
  return for_each_row<bool>(contiguous_as(diagonals, DType::Bool), [](std::span<bool> row) {
    return static_cast<int32_t>((std::ranges::find(row, false) - row.begin() + 1) % (std::ssize(row) + 1));
  });
}

}  // namespace slim::cpu
