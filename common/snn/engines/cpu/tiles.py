"""The transforms of Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), on one strip of tiles at a time.

    V = Bᵀ·x·B       y = Aᵀ·M·A       and for the gradients       dM = A·dy·Aᵀ       dx += B·dV·Bᵀ

The interpolation points are 0, ±P, ±Q and ∞. They are chosen to round better than the usual
±1 and ±2. A strip is four rows of an image, and the buffer `strip` holds one group of its channels as
[6, columns, 16] between the pass down the columns and that along the rows. V and M are [36, groups, tiles, 16].
"""

from typing import Any

import numpy as np
from numpy import ndarray

from fedspike.common.snn.engines.cpu.compiling import helper, subroutine
from fedspike.common.snn.engines.cpu.inputs import read_rows
from fedspike.common.snn.engines.cpu.simd import LANES, full, load, prefetch_near, store

P, Q = 0.625, 1.5
PP, QQ = P * P, Q * Q
_NORMS = PP * QQ, *[2 * PP * (PP - QQ)] * 2, *[2 * QQ * (QQ - PP)] * 2
G = np.vstack([np.vander([0, P, -P, Q, -Q], 3, increasing=True) / np.array(_NORMS)[:, None], [0, 0, 1]])
BOTH, EITHER, PPP, QQQ, PQQ, PPQ = PP * QQ, PP + QQ, PP * P, QQ * Q, P * QQ, PP * Q


@helper
def _b_transposed(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple:
    p, q, r, s = d4 - QQ * d2, d3 - QQ * d1, d4 - PP * d2, d3 - PP * d1
    return d4 - EITHER * d2 + BOTH * d0, p + P * q, p - P * q, r + Q * s, r - Q * s, d5 - EITHER * d3 + BOTH * d1


@helper
def _b(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple:
    p, q, r, s = d1 + d2, d1 - d2, d3 + d4, d3 - d4
    second, third = BOTH * d5 - PQQ * q - PPQ * s, -EITHER * d0 - QQ * p - PP * r
    return BOTH * d0, second, third, P * q + Q * s - EITHER * d5, d0 + p + r, d5


@helper
def _a_transposed(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple:
    p, q, r, s = d1 + d2, d1 - d2, d3 + d4, d3 - d4
    return d0 + p + r, P * q + Q * s, PP * p + QQ * r, d5 + PPP * q + QQQ * s


@helper
def _a(d0: Any, d1: Any, d2: Any, d3: Any) -> tuple:
    p, q, r, s = d0 + PP * d2, d1 + PP * d3, d0 + QQ * d2, d1 + QQ * d3
    return d0, p + P * q, p - P * q, r + Q * s, r - Q * s, d3


@helper
def _four(array: ndarray, at: int, step: int) -> tuple:
    return load(array, at), load(array, at + step), load(array, at + 2 * step), load(array, at + 3 * step)


@helper
def _six(array: ndarray, at: int, step: int) -> tuple:
    return (*_four(array, at, step), load(array, at + 4 * step), load(array, at + 5 * step))


@helper
def put(array: ndarray, at: int, step: int, values: tuple) -> None:
    for index in range(len(values)):
        store(array, at + index * step, values[index])


@helper
def _put_in_planes(planes: ndarray, at: int, plane: int, group: int, row: int, values: tuple) -> None:
    """One row of a tile. The lines of its next row, or of the next group's first, are fetched meanwhile."""
    ahead = at + 6 * plane if row < 5 else at - 30 * plane + (group if group < plane else 0)
    for index in range(6):
        prefetch_near(planes, ahead + index * plane)
    put(planes, at, plane, values)


@helper
def _steps(planes: ndarray, strip: ndarray) -> tuple[int, int, int, int]:
    """From one plane, one group and one row of the strip to the next; and the tiles in a strip."""
    group = planes.shape[2] * LANES
    return planes.shape[1] * group, group, strip.shape[1] * LANES, strip.shape[1] // 4


@subroutine
def transform_input(
    values: ndarray, bits: ndarray, pool: bool, y: ndarray, image: int, top: int, v: ndarray, tile: int, strip: ndarray
) -> None:
    """v[:, :, tile…] = Bᵀ·x·B. y gives the size of an image. The strip's columns outside it must be zero."""
    _, height, width, _ = y.shape
    plane, group, row, across = _steps(v, strip)
    first, last = max(top - 1, 0), min(top + 5, height)
    for g in range(v.shape[1]):
        for i in range(6):
            if not first <= top - 1 + i < last:
                for w in range(width):
                    store(strip, i * row + (w + 1) * LANES, 0.0)
        read_rows(
            values, bits, pool, image, first, last, g, strip, (first - top + 1) * row + LANES, row, np.intp(LANES)
        )
        for at in range(LANES, (width + 1) * LANES, LANES):
            put(strip, at, row, _b_transposed(*_six(strip, at, row)))
        for i in range(6):
            for j in range(across):
                found = _b_transposed(*_six(strip, i * row + 4 * j * LANES, LANES))
                _put_in_planes(v, 6 * i * plane + g * group + (tile + j) * LANES, plane, group, i, found)


@subroutine
def transform_output(m: ndarray, tile: int, y: ndarray, image: int, top: int, strip: ndarray) -> None:
    """The strip of y = Aᵀ·m[:, :, tile…]·A"""
    _, height, width, channels = y.shape
    plane, group, row, across = _steps(m, strip)
    for g in range(m.shape[1]):
        for i in range(6):
            for j in range(across):
                found = _a_transposed(*_six(m, 6 * i * plane + g * group + (tile + j) * LANES, plane))
                put(strip, i * row + 4 * j * LANES, LANES, found)
        start = (image * height + top) * width * channels + g * LANES
        for w in range(width):
            found = _a_transposed(*_six(strip, w * LANES, row))
            for i in range(4):
                if top + i < height:
                    store(y, start + (i * width + w) * channels, found[i])


@subroutine
def transform_gradient(dy: ndarray, image: int, top: int, m: ndarray, tile: int, strip: ndarray) -> None:
    """m[:, :, tile…] = A·dy·Aᵀ. The strip's columns past the image must be zero."""
    _, height, width, channels = dy.shape
    plane, group, row, across = _steps(m, strip)
    down, rows = width * channels, height - top
    for g in range(m.shape[1]):
        for w in range(width):
            at = (image * height + top) * down + w * channels + g * LANES
            second = load(dy, at + down) if rows > 1 else full(0.0)
            third = load(dy, at + 2 * down) if rows > 2 else full(0.0)
            fourth = load(dy, at + 3 * down) if rows > 3 else full(0.0)
            put(strip, w * LANES, row, _a(load(dy, at), second, third, fourth))
        for i in range(6):
            for j in range(across):
                found = _a(*_four(strip, i * row + 4 * j * LANES, LANES))
                _put_in_planes(m, 6 * i * plane + g * group + (tile + j) * LANES, plane, group, i, found)


@subroutine
def add_back(v: ndarray, tile: int, dx: ndarray, image: int, top: int, strip: ndarray) -> None:
    """dx += B·v[:, :, tile…]·Bᵀ. An image's strips come in order, and the first to reach a row overwrites it."""
    _, height, width, channels = dx.shape
    plane, group, row, across = _steps(v, strip)
    for g in range(v.shape[1]):
        for i in range(6):
            fifth = sixth = full(0.0)  # what the tile to the left adds to this one
            for j in range(across):
                e0, e1, e2, e3, e4, e5 = _b(*_six(v, 6 * i * plane + g * group + (tile + j) * LANES, plane))
                put(strip, i * row + 4 * j * LANES, LANES, (e0 + fifth, e1 + sixth, e2, e3))
                fifth, sixth = e4, e5
            store(strip, i * row + 4 * across * LANES, fifth)
        start = (image * height + top - 1) * width * channels + g * LANES
        for w in range(width):
            found = _b(*_six(strip, (w + 1) * LANES, row))
            for i in range(6):
                if 0 <= top - 1 + i < height:
                    at = start + (i * width + w) * channels
                    store(dx, at, found[i] + load(dx, at) if i < 2 and top > 0 else found[i])
