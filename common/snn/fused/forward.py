"""Batch norm and neurons, forward: currents in, one bit out for each neuron and step.

    u_t = leak·v_(t−1) + scale_t·(x_t − mean_t) + shift_t        s_t = [u_t > 1]
    v_t = u_t − s_t·(1, or u_t for a reset to zero)

x is [B, T, H, W, C]; with a single step, it serves every step. One row of an image goes through all
the steps while its potentials stay in the cache. `table` is [T, 5, C], with the rows named below.
"""

from typing import Any

from numpy import ndarray

from fedspike.common.snn.fused.simd import LANES, above, full, load, multiply_add, prefetch, store, where, write
from fedspike.common.snn.fused.support import helper, kernel

MEAN, SCALE, SHIFT, SLOPE, CONSTANT = range(5)


@helper
def entry(table: ndarray, step: int, name: int, channel: int) -> Any:
    return load(table, (5 * step + name) * table.shape[2] + channel)


@helper
def row_of(x: ndarray, image: int, step: int, row: int) -> int:
    """Where that row starts."""
    _, steps, height, width, channels = x.shape
    return ((image * steps + min(step, steps - 1)) * height + row) * width * channels


@helper
def potential(v: Any, centred: Any, scale: Any, shift: Any, leak: float) -> Any:
    return multiply_add(leak, v, multiply_add(scale, centred, shift))


@helper
def kept_share(to_zero: bool) -> Any:
    """Of the potential above the threshold. A factor keeps the choice of reset out of the inner loops."""
    return full(0.0 if to_zero else 1.0)


@helper
def after_reset(u: Any, kept: Any) -> Any:
    return where(above(u, 1.0), kept * u - kept, u)


@kernel
def fire(x: ndarray, table: ndarray, leak: float, to_zero: bool, bits: ndarray, v: ndarray, held: ndarray) -> None:
    """Write the spikes to `bits`, [B, T, H, W, groups]. v is room for one row.

    Unless it is empty, `held` has the first potentials, [B, H, W, C], and gets the last.
    """
    batch, _, height, width, channels = x.shape
    steps, groups, kept = len(table), channels // LANES, kept_share(to_zero)
    for b in range(batch):
        for h in range(height):
            row = (b * height + h) * width * channels
            for at in range(0, width * channels, LANES):
                store(v, at, load(held, row + at) if len(held) else full(0.0))
            for t in range(steps):
                start, target = row_of(x, b, t, h), row_of(bits, b, t, h)
                ahead = row_of(x, b, t + 1, h) if t + 1 < x.shape[1] else row_of(x, b, t * 0, h + 1)
                for g in range(groups):
                    c = g * LANES
                    mean, scale, shift = entry(table, t, MEAN, c), entry(table, t, SCALE, c), entry(table, t, SHIFT, c)
                    for w in range(width):
                        at = w * channels + c
                        prefetch(x, ahead + c * width + w * LANES)
                        u = potential(load(v, at), load(x, start + at) - mean, scale, shift, leak)
                        write(bits, target + w * groups + g, above(u, 1.0))
                        store(v, at, after_reset(u, kept))
            for at in range(0, width * channels if len(held) else 0, LANES):
                store(held, row + at, load(v, at))
