"""C = A·B or C += A·B for matrices that lie in the cache, six rows by one vector at a time.

On the small, thin matrices of a Winograd convolution, torch's own product reaches a third of this speed.
"""

from numpy import ndarray

from fedspike.common.snn.fused.simd import LANES, full, load, multiply_add, repeat, store
from fedspike.common.snn.fused.support import kernel

ROWS = 6


@kernel
def matmul(
    a: ndarray, a_row: int, a_inner: int, b: ndarray, c: ndarray, rows: int, inner: int, columns: int, add: bool
) -> None:
    """A[i, k] is a.flat[i·a_row + k·a_inner], so A may be read transposed. `rows` is a multiple of ROWS."""
    b_row, c_row = b.shape[1], c.shape[1]
    for j in range(0, columns, LANES):
        for i in range(0, rows, ROWS):
            s0 = s1 = s2 = s3 = s4 = s5 = full(0)
            for k in range(inner):
                right, at = load(b, k * b_row + j), i * a_row + k * a_inner
                s0 = multiply_add(repeat(a, at), right, s0)
                s1 = multiply_add(repeat(a, at + a_row), right, s1)
                s2 = multiply_add(repeat(a, at + 2 * a_row), right, s2)
                s3 = multiply_add(repeat(a, at + 3 * a_row), right, s3)
                s4 = multiply_add(repeat(a, at + 4 * a_row), right, s4)
                s5 = multiply_add(repeat(a, at + 5 * a_row), right, s5)
            at = i * c_row + j
            for total in (s0, s1, s2, s3, s4, s5):
                store(c, at, load(c, at) + total if add else total)
                at += c_row
