"""Factorisations and solves, by the leading terms of their usual algorithms. They have FLOPs and no MACs."""

import math
from collections.abc import Callable

from .call import Call
from .cost import Cost, arithmetic
from .registry import Formula, formula


def _per_matrix(thirds: Callable[[int, int], int]) -> Formula:
    """`thirds(m, n)` is three times the FLOPs for an m×n matrix with m ≥ n, so that it stays an integer."""

    def price(call: Call) -> Cost:
        *batch, rows, columns = call.first.shape
        return arithmetic(math.prod(batch) * thirds(max(rows, columns), min(rows, columns)) // 3)

    return price


formula("cholesky linalg_cholesky_ex linalg_ldl_factor_ex")(_per_matrix(lambda m, n: n**3))
formula("linalg_lu linalg_lu_factor_ex _linalg_det _linalg_slogdet")(_per_matrix(lambda m, n: 3 * m * n * n - n**3))
formula("cholesky_inverse")(_per_matrix(lambda m, n: 2 * n**3))
formula("linalg_inv_ex")(_per_matrix(lambda m, n: 6 * n**3))
formula("geqrf linalg_householder_product")(_per_matrix(lambda m, n: 6 * m * n * n - 2 * n**3))
formula("linalg_eig")(_per_matrix(lambda m, n: 75 * n**3))
formula("linalg_eigvals _linalg_eigvals")(_per_matrix(lambda m, n: 30 * n**3))
# Six products, before any squaring that a large norm would add.
formula("linalg_matrix_exp")(_per_matrix(lambda m, n: 36 * n**3))
formula("linalg_pinv linalg_polar linalg_matrix_sqrth")(_per_matrix(lambda m, n: 48 * m * n * n + 24 * n**3))


@formula("linalg_qr")
def qr(call: Call) -> Cost | None:
    passes = 1 if call.get("mode") == "r" else 2
    return _per_matrix(lambda m, n: passes * (6 * m * n * n - 2 * n**3))(call)


@formula("_linalg_eigh")
def symmetric_eigenvalues(call: Call) -> Cost | None:
    return _per_matrix(lambda m, n: (27 if call.get("compute_v", default=True) else 4) * n**3)(call)


@formula("_linalg_svd")
def singular_values(call: Call) -> Cost | None:
    if call.get("compute_uv", default=True):
        return _per_matrix(lambda m, n: 42 * m * n * n + 24 * n**3)(call)
    return _per_matrix(lambda m, n: 12 * m * n * n - 4 * n**3)(call)


@formula("linalg_solve_triangular triangular_solve")
def triangular_solve(call: Call) -> Cost:
    return arithmetic(call.out.numel() * call.get("A", "self").size(-1))


@formula("linalg_lu_solve linalg_ldl_solve cholesky_solve _cholesky_solve_helper")
def factored_solve(call: Call) -> Cost:
    return arithmetic(2 * call.out.numel() * call.get("LU", "LD", "input2", "A").size(-1))


@formula("_linalg_solve_ex")
def solve(call: Call) -> Cost:
    size = call.first.size(-1)
    return arithmetic(2 * call.first.numel() * size // 3 + 2 * call.out.numel() * size)


@formula("linalg_lstsq")
def least_squares(call: Call) -> Cost:
    *batch, rows, columns = call.first.shape
    long, short = max(rows, columns), min(rows, columns)
    return arithmetic(math.prod(batch) * (6 * long * short**2 - 2 * short**3) // 3 + 4 * long * call.out.numel())


@formula("ormqr")
def apply_reflectors(call: Call) -> Cost:
    return arithmetic(4 * call.out.numel() * call.args[1].size(-1))
