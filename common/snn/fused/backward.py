"""Backward kernels. Potentials are not stored: each row's are computed again from x, inside the cache.

    dy_t = g_t·height·max(0, 1 − |u_t − 1|) + leak·dy_(t+1)·(1, or 1 − s_t for a reset to zero)
    dx_t = scale_t·dy_t + slope_t·x_t + constant_t

g is the gradient of the spikes and dy that of the normalised current. The last two terms carry the
gradient through the batch statistics. Arrays are laid out as in forward.py.
"""

import numpy as np
from numpy import ndarray

from fedspike.common.snn.fused.support import kernel


@kernel
def through_neurons(
    first: int,
    last: int,
    x: ndarray,
    scale: ndarray,
    offset: ndarray,
    leak: float,
    reset_to_zero: bool,
    pool_channels: int,
    height: float,
    grad: ndarray,
    dy: ndarray,
    sums: ndarray,
) -> None:
    """Write dy, and add dy_t to sums[0, t] and dy_t·x_t to sums[1, t]."""
    steps, length = scale.shape
    zero, one, quarter = x.dtype.type(0), x.dtype.type(1), x.dtype.type(0.25)
    potentials = np.empty((steps, length), x.dtype)
    carry = np.empty(length, x.dtype)
    unpooled = np.zeros(length, x.dtype)  # a last odd column, which no pool reads, stays 0
    nothing = np.zeros(length, x.dtype)  # the same for a last odd row
    for b in range(first, last):
        for h in range(x.shape[2]):
            carry[:] = zero
            for t in range(steps):
                row, a, c, u = x[t % len(x), b, h], scale[t], offset[t], potentials[t]
                for i in range(length):
                    value = leak * carry[i] + (a[i] * row[i] + c[i])
                    rest = zero if reset_to_zero else value - one
                    u[i] = value
                    carry[i] = rest if value > one else value
            carry[:] = zero
            for t in range(steps - 1, -1, -1):
                if not pool_channels:
                    g = grad[t, b, h]
                elif h // 2 == grad.shape[2]:
                    g = nothing
                else:
                    g, pooled, n = unpooled, grad[t, b, h // 2], np.uint64(pool_channels)
                    for start in range(0, len(pooled), pool_channels):
                        source, left = np.uint64(start), np.uint64(2 * start)
                        for k in range(n):
                            g[left + k] = quarter * pooled[source + k]
                        for k in range(n):
                            g[left + n + k] = quarter * pooled[source + k]
                u, out = potentials[t], dy[t, b, h]
                for i in range(length):
                    later = zero if reset_to_zero and u[i] > one else carry[i]
                    value = g[i] * height * max(one - abs(u[i] - one), zero) + later
                    out[i] = value
                    carry[i] = leak * value
                row, total, product = x[t % len(x), b, h], sums[0, t], sums[1, t]
                for i in range(length):
                    total[i] += np.float64(out[i])
                    product[i] += np.float64(out[i]) * np.float64(row[i])


@kernel
def through_norm(
    first: int, last: int, x: ndarray, scale: ndarray, slope: ndarray, constant: ndarray, dy: ndarray
) -> None:
    """Turn dy into dx in place. If one step of x served all, dy[0] gets the sum over the steps."""
    steps, _, height, length = dy.shape
    for t in range(steps):
        a, m, c = scale[t], slope[t], constant[t]
        for b in range(first, last):
            for h in range(height):
                row, out = x[t % len(x), b, h], dy[t, b, h]
                for i in range(length):
                    out[i] = a[i] * out[i] + (m[i] * row[i] + c[i])
                if t >= len(x):
                    total = dy[0, b, h]
                    for i in range(length):
                        total[i] += out[i]
