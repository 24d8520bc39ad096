"""Winograd's transform of the weights, U = G·w·Gᵀ, and of their gradient, dw = Gᵀ·dU·G.

U is [36, groups of columns, rows, 16]. Its rows are the weight's inputs, or its outputs if it is transposed.
"""

import numpy as np
from numpy import ndarray

from fedspike.common.snn.engines.cpu.buffers import empty, groups_of, scratch
from fedspike.common.snn.engines.cpu.compiling import kernel
from fedspike.common.snn.engines.cpu.simd import LANES, full, load, read, store, write
from fedspike.common.snn.engines.cpu.tiles import G

_BOTH_SIDES = np.kron(G, G).astype(np.float32)  # [36, 9]


def transformed(weight: ndarray, transposed: bool = False) -> ndarray:
    """From a contiguous [outputs, inputs, 3, 3]."""
    outputs, inputs = weight.shape[:2]
    rows, columns, steps = (outputs, inputs, (9 * inputs, 9)) if transposed else (inputs, outputs, (9, 9 * inputs))
    u = empty(36, groups_of(columns), rows, LANES)
    _transform(weight, *steps, columns, _BOTH_SIDES, u, scratch("taps", 9, LANES))
    return u


def gradient(du: ndarray, outputs: int, inputs: int) -> ndarray:
    dw = np.empty((outputs, inputs, 3, 3), np.float32)
    _transform_back(du, _BOTH_SIDES, dw, scratch("taps", 9, LANES))
    return dw


@kernel
def _transform(
    w: ndarray, row_step: int, column_step: int, columns: int, g: ndarray, u: ndarray, taps: ndarray
) -> None:
    _, groups, rows, _ = u.shape
    for group in range(groups):
        for tap in range(9):
            store(taps, tap * LANES, 0.0)
        for row in range(rows):
            for lane in range(min(LANES, columns - group * LANES)):
                for tap in range(9):
                    write(
                        taps, tap * LANES + lane, read(w, row * row_step + (group * LANES + lane) * column_step + tap)
                    )
            for plane in range(36):
                total = full(0.0)
                for tap in range(9):
                    total = total + read(g, 9 * plane + tap) * load(taps, tap * LANES)
                store(u, ((plane * groups + group) * rows + row) * LANES, total)


@kernel
def _transform_back(du: ndarray, g: ndarray, dw: ndarray, taps: ndarray) -> None:
    (_, groups, rows, _), (outputs, inputs, _, _) = du.shape, dw.shape
    for group in range(groups):
        for row in range(inputs):
            for tap in range(9):
                store(taps, tap * LANES, 0.0)
            for plane in range(len(du)):
                value = load(du, ((plane * groups + group) * rows + row) * LANES)
                for tap in range(9):
                    store(taps, tap * LANES, load(taps, tap * LANES) + read(g, 9 * plane + tap) * value)
            for lane in range(min(LANES, outputs - group * LANES)):
                for tap in range(9):
                    write(dw, ((group * LANES + lane) * inputs + row) * 9 + tap, read(taps, tap * LANES + lane))
