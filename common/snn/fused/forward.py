"""Forward kernels: batch statistics in one pass; then norm, neuron and pool in one more.

    u_t = leak·v_(t−1) + scale_t·x_t + offset_t        s_t = [u_t > 1]
    v_t = u_t − s_t·(1, or u_t for a reset to zero)

Arrays are [steps, batch, height, row]. A row is one line of pixels with its channels innermost, and
per-channel values come repeated along it, so the inner loops are long and contiguous even when there
are few channels. An x with a single step serves every step.
"""

import numpy as np
from numpy import ndarray

from fedspike.common.snn.fused.support import kernel


@kernel
def moments(first: int, last: int, x: ndarray, sums: ndarray) -> None:
    """sums[0, t] += x_t and sums[1, t] += x_t², over the images first..last and all their rows."""
    steps, _, height, length = x.shape
    for t in range(steps):
        total, squares = sums[0, t], sums[1, t]
        for b in range(first, last):
            for h in range(height):
                row = x[t, b, h]
                for i in range(length):
                    value = np.float64(row[i])
                    total[i] += value
                    squares[i] += value * value


@kernel
def fire(
    first: int,
    last: int,
    x: ndarray,
    scale: ndarray,
    offset: ndarray,
    leak: float,
    reset_to_zero: bool,
    pool_channels: int,
    out: ndarray,
) -> None:
    """Write the spikes to `out`; or, if pool_channels is not 0, their 2×2 averages."""
    steps, length = scale.shape
    zero, one, quarter = x.dtype.type(0), x.dtype.type(1), x.dtype.type(0.25)
    rows = 2 if pool_channels else 1
    v = np.empty((rows, length), x.dtype)
    unpooled = np.empty((rows, length), x.dtype)
    for b in range(first, last):
        for h in range(out.shape[2]):
            v[:] = zero
            for t in range(steps):
                a, c, target = scale[t], offset[t], out[t, b, h]
                for r in range(rows):
                    row, membrane = x[t % len(x), b, h * rows + r], v[r]
                    spikes = unpooled[r] if pool_channels else target
                    for i in range(length):
                        u = leak * membrane[i] + (a[i] * row[i] + c[i])
                        rest = zero if reset_to_zero else u - one
                        spikes[i] = one if u > one else zero
                        membrane[i] = rest if u > one else u
                if pool_channels:
                    upper, lower = unpooled[0], unpooled[1]
                    for i in range(length):
                        upper[i] += lower[i]
                    n = np.uint64(pool_channels)  # unsigned indices spare Numba its check for negative ones
                    for start in range(0, len(target), pool_channels):
                        to, left = np.uint64(start), np.uint64(2 * start)
                        for k in range(n):
                            target[to + k] = quarter * (upper[left + k] + upper[left + n + k])
