"""Both gradients of a 3×3 convolution by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

A 4×4 tile of output is Aᵀ[U ⊙ V]A, where U = G·w·Gᵀ and V = Bᵀ·x·B for the 6×6 input around it (Lavin
and Gray, 2016). With M = A·dy·Aᵀ, each of the 36 positions gives two matrix products over tiles and channels:

    dU = Vᵀ·M,  dw = Gᵀ·dU·G          dV = M·Uᵀ,  dx += B·dV·Bᵀ

The forward pass does not use this: its rounding error, some ten times a direct sum's, would flip spikes.
Arrays are [images, height, width, channels].
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedspike.common.snn.fused.matmul import ROWS, matmul
from fedspike.common.snn.fused.simd import LANES, full, load, store
from fedspike.common.snn.fused.support import aligned_zeros, empty, helper, in_threads, kernel

G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], dtype=torch.float64) / 24
G_BOTH_SIDES = torch.kron(G, G).float()  # [36, 9]
PADDING = 16  # floats after each row, so that rows do not all fall into the same sets of the cache


def covers(x: Tensor, weight: Tensor) -> bool:
    """Whole vectors of channels, and enough tiles to pay for transforming the weights."""
    outputs, inputs = weight.shape[:2]
    fits = x.dtype == torch.float32 and inputs % LANES == 0 and outputs % LANES == 0
    return fits and min(x.shape[1:3]) >= 4 and x.shape[:3].numel() >= 32 * inputs


def gradients(x: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weight."""
    outputs, inputs = weight.shape[:2]
    u = aligned_zeros((36, outputs, inputs + PADDING))
    u[:, :, :inputs] = (G_BOTH_SIDES @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, outputs, inputs).numpy()
    grad_x = empty(x.shape, x)
    arrays = x.detach().numpy(), grad.contiguous().numpy(), u, grad_x.numpy()
    tiles = _rounded(max(inputs, outputs))  # enough that reading U costs little, and few enough for the cache

    def part(first: int, last: int) -> ndarray:
        v, m = (aligned_zeros((36, tiles + 1, channels + PADDING)) for channels in (inputs, outputs))
        grad_u = aligned_zeros((36, _rounded(inputs), outputs + PADDING))
        _backward(first, last, *arrays, v, m, aligned_zeros((36, LANES)), grad_u)
        return grad_u[:, :inputs, :outputs]

    grad_u = torch.from_numpy(np.sum(in_threads(part, len(x)), axis=0))
    return grad_x, (G_BOTH_SIDES.T @ grad_u.view(36, -1)).view(3, 3, inputs, outputs).permute(3, 2, 0, 1).contiguous()


def _rounded(count: int) -> int:
    return -(-count // ROWS) * ROWS


@helper
def _b_transposed(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple:
    p, q, r, s = d4 - 4.0 * d2, d3 - 4.0 * d1, d4 - d2, 2.0 * (d3 - d1)
    return 4.0 * (d0 - d2) + r, p + q, p - q, r + s, r - s, d5 - d3 - 2.0 * s


@helper
def _b(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple:
    p, q, r, s = d1 + d2, d1 - d2, d3 + d4, 2.0 * (d3 - d4)
    return 4.0 * d0, 4.0 * (d5 - q) - s, full(0) - 5.0 * d0 - 4.0 * p - r, q + s - 5.0 * d5, d0 + p + r, d5


@helper
def _a(d0: Any, d1: Any, d2: Any, d3: Any) -> tuple:
    p, q, r, s = d0 + d2, d1 + d3, d0 + 4.0 * d2, 2.0 * d1 + 8.0 * d3
    return d0, p + q, p - q, r + s, r - s, d3


@helper
def _pixel(x: ndarray, image: int, row: int, column: int, channel: int) -> Any:
    """Zero outside the image."""
    _, height, width, channels = x.shape
    inside = 0 <= row < height and 0 <= column < width
    return load(x, ((image * height + row) * width + column) * channels + channel) if inside else full(0)


@helper
def _add_to_pixel(x: ndarray, image: int, row: int, column: int, channel: int, value: Any) -> None:
    _, height, width, channels = x.shape
    if 0 <= row < height and 0 <= column < width:
        at = ((image * height + row) * width + column) * channels + channel
        store(x, at, load(x, at) + value)


@helper
def _load_four(array: ndarray, at: int, step: int) -> tuple:
    return load(array, at), load(array, at + step), load(array, at + 2 * step), load(array, at + 3 * step)


@helper
def _load_six(array: ndarray, at: int, step: int) -> tuple:
    return (*_load_four(array, at, step), load(array, at + 4 * step), load(array, at + 5 * step))


@helper
def _store_six(array: ndarray, at: int, step: int, values: tuple) -> None:
    for value in values:
        store(array, at, value)
        at += step


@kernel
def _transform_input(x: ndarray, image: int, top: int, left: int, v: ndarray, tile: int, half: ndarray) -> None:
    """v[:, tile] = Bᵀ·x·B. `half` holds the tile between the pass down its columns and that along its rows."""
    plane = v[0].size
    for c in range(0, x.shape[3], LANES):
        for j in range(6):
            w = left + j - 1
            upper = _pixel(x, image, top - 1, w, c), _pixel(x, image, top, w, c), _pixel(x, image, top + 1, w, c)
            lower = _pixel(x, image, top + 2, w, c), _pixel(x, image, top + 3, w, c), _pixel(x, image, top + 4, w, c)
            _store_six(half, j * LANES, 6 * LANES, _b_transposed(*upper, *lower))
        for i in range(6):
            row = _b_transposed(*_load_six(half, 6 * i * LANES, LANES))
            _store_six(v, 6 * i * plane + tile * v.shape[2] + c, plane, row)


@kernel
def _transform_grad(dy: ndarray, image: int, top: int, left: int, m: ndarray, tile: int, half: ndarray) -> None:
    """m[:, tile] = A·dy·Aᵀ"""
    plane = m[0].size
    for c in range(0, dy.shape[3], LANES):
        for j in range(4):
            w = left + j
            upper = _pixel(dy, image, top, w, c), _pixel(dy, image, top + 1, w, c)
            lower = _pixel(dy, image, top + 2, w, c), _pixel(dy, image, top + 3, w, c)
            _store_six(half, j * LANES, 6 * LANES, _a(*upper, *lower))
        for i in range(6):
            _store_six(m, 6 * i * plane + tile * m.shape[2] + c, plane, _a(*_load_four(half, 6 * i * LANES, LANES)))


@kernel
def _add_back(dx: ndarray, image: int, top: int, left: int, v: ndarray, tile: int, half: ndarray) -> None:
    """dx += B·v[:, tile]·Bᵀ"""
    plane = v[0].size
    for c in range(0, dx.shape[3], LANES):
        for j in range(6):
            _store_six(half, j * LANES, 6 * LANES, _b(*_load_six(v, j * plane + tile * v.shape[2] + c, 6 * plane)))
        for i in range(6):
            for j, value in enumerate(_b(*_load_six(half, 6 * i * LANES, LANES))):
                _add_to_pixel(dx, image, top + i - 1, left + j - 1, c, value)


@kernel
def _backward(
    first: int,
    last: int,
    x: ndarray,
    dy: ndarray,
    u: ndarray,
    dx: ndarray,
    v: ndarray,
    m: ndarray,
    half: ndarray,
    du: ndarray,
) -> None:
    """Write dx for the images first..last, and add their share to du, one block of tiles at a time."""
    inputs, outputs, block = x.shape[3], dy.shape[3], v.shape[1] - 1
    across = (x.shape[2] + 3) // 4
    in_image = (x.shape[1] + 3) // 4 * across
    for start in range(first * in_image, last * in_image, block):
        count = min(block, last * in_image - start)
        for tile in range(count):
            image, place = divmod(start + tile, in_image)
            _transform_input(x, image, place // across * 4, place % across * 4, v, tile, half)
            _transform_grad(dy, image, place // across * 4, place % across * 4, m, tile, half)
        for p in range(36):
            # Rows are rounded up to whole sixes. The extra ones read padding, and nothing reads their results.
            matmul(v[p], 1, v.shape[2], m[p], du[p], du.shape[1], count, outputs, True)
            matmul(m[p], m.shape[2], 1, u[p], v[p], -(-count // ROWS) * ROWS, outputs, inputs, False)
        for tile in range(count):
            image, place = divmod(start + tile, in_image)
            if place == 0:
                dx[image] = 0
            _add_back(dx, image, place // across * 4, place % across * 4, v, tile, half)
