"""The linear algebra that is not native. Parameters have ATen's names, as they can come by keyword."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slimtensor._core.dtypes import Array
from slimtensor._ops.layouts import column_major, row_major
from slimtensor._ops.values import call


def adjoint(a: Array) -> Array:
    return a.swapaxes(-1, -2).conj()


def raise_for(info: Array, name: str) -> None:
    call("aten::_linalg_check_errors", [info, name], {"is_matrix": not info.ndim})


def cholesky_ex(a: Array, upper: bool = False, check_errors: bool = False) -> tuple[Array, Array]:
    """For each matrix, info is 0, or 1 where it has no factor and its result is NaN."""
    a, info = adjoint(a) if upper else a, np.zeros(a.shape[:-2], np.int32)
    try:
        lower = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        lower = np.full_like(a, np.nan)
        for index in np.ndindex(info.shape):
            try:
                lower[index] = np.linalg.cholesky(a[index])
            except np.linalg.LinAlgError:
                info[index] = 1
    if check_errors:
        raise_for(info, "linalg.cholesky_ex")
    return column_major(adjoint(lower) if upper else lower), info


def _triangle(a: Array, upper: bool, unit: bool) -> Array:
    triangle = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return triangle + np.eye(a.shape[-1], dtype=a.dtype) if unit else triangle


def solve(a: Array, b: Array) -> Array:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return column_major(
        call(
            "aten::_linalg_solve_ex",
            [np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])],
            {},
        )[0].numpy()
    )


def solve_triangular(a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False) -> Array:
    a = _triangle(a, upper, unitriangular)
    return solve(a, b) if left else solve(a.swapaxes(-1, -2), b.swapaxes(-1, -2)).swapaxes(-1, -2)


def triangular_solve(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Array, Array]:
    triangle = _triangle(a, upper, unitriangular)
    x = solve(triangle.swapaxes(-1, -2) if transpose else triangle, b)
    return x, column_major(np.broadcast_to(a, x.shape[:-2] + a.shape[-2:]))


def cholesky_solve(b: Array, factor: Array, upper: bool = False) -> Array:
    lower = adjoint(np.triu(factor)) if upper else np.tril(factor)
    return solve(adjoint(lower), solve(lower, b))


def cholesky_inverse(factor: Array, upper: bool = False) -> Array:
    return cholesky_solve(np.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


def eigh(a: Array, UPLO: Any = "L", compute_v: bool = True) -> tuple[Array, Array]:
    if not compute_v:
        return row_major(np.linalg.eigvalsh(a, UPLO)), np.empty(0, a.dtype)
    values, vectors = np.linalg.eigh(a, UPLO)
    return row_major(values), column_major(vectors)


def eig(a: Array) -> tuple[Array, Array]:
    values, vectors = (part.astype(np.result_type(a, np.complex64)) for part in np.linalg.eig(a))
    return row_major(values), column_major(vectors)


def svd(a: Array, full_matrices: bool = False, compute_uv: bool = True, driver: object = None) -> tuple[Array, ...]:
    if not compute_uv:
        return np.empty(0, a.dtype), row_major(np.linalg.svd(a, compute_uv=False)), np.empty(0, a.dtype)
    u, s, vh = np.linalg.svd(a, bool(full_matrices))
    return column_major(u), row_major(s), column_major(vh)


def qr(a: Array, mode: Any = "reduced") -> tuple[Array, Array]:
    if mode == "r":
        return np.empty(0, a.dtype), column_major(np.linalg.qr(a)[1])
    q, r = np.linalg.qr(a, mode)
    return column_major(q), column_major(r)


def pinv(a: Array, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Array:
    u, s, vh = np.linalg.svd(a, False, hermitian=bool(hermitian))
    atol = np.asarray(0 if atol is None else atol)
    rtol = np.where(atol > 0, 0, np.finfo(s.dtype).eps * max(a.shape[-2:])) if rtol is None else rtol
    kept = s > np.maximum(atol, rtol * s.max(-1, initial=0))[..., None]
    return row_major(adjoint(vh) * (kept / np.where(kept, s, 1))[..., None, :] @ adjoint(u))


def matrix_exp(a: Array) -> Array:
    """Each matrix is halved until its series converges fast, and the sum is squared as often."""
    x = a.astype(np.result_type(a, np.float64))
    norms = np.nan_to_num(abs(x).sum(-2).max(-1, initial=0), nan=0, posinf=0)
    halvings = np.maximum(np.frexp(norms)[1] + 1, 0)[..., None, None]
    x, total = x * 0.5**halvings, np.zeros_like(x)
    for term in range(17, 0, -1):
        total = np.eye(a.shape[-1]) + x @ total / term
    for done in range(halvings.max(initial=0)):
        total = np.where(done < halvings, total @ total, total)
    return row_major(total.astype(a.dtype))


def matrix_sqrth(a: Array) -> Array:
    values, vectors = np.linalg.eigh(a)
    return row_major(vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ adjoint(vectors))


def polar(a: Array) -> tuple[Array, Array]:
    u, s, vh = np.linalg.svd(a, False)
    return row_major(u @ vh), row_major(adjoint(vh) * s[..., None, :] @ vh)


OPERATORS: dict[str, Callable[..., Any]] = {
    "_linalg_eigh": eigh,
    "_linalg_svd": svd,
    "cholesky_inverse": cholesky_inverse,
    "cholesky_solve": cholesky_solve,
    "linalg_cholesky_ex": cholesky_ex,
    "linalg_eig": eig,
    "linalg_matrix_exp": matrix_exp,
    "linalg_matrix_sqrth": matrix_sqrth,
    "linalg_polar": polar,
    "linalg_pinv_atol_rtol_tensor": pinv,
    "linalg_qr": qr,
    "linalg_solve_triangular": solve_triangular,
    "triangular_solve": triangular_solve,
}
