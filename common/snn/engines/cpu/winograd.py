"""A 3×3 convolution and its two gradients, with a quarter of the multiplications (see tiles.py).

With U = G·w·Gᵀ, each of a tile's 36 positions gives one matrix product over tiles and channels:

    M = V·U            dU = Vᵀ·dM,  dw = Gᵀ·dU·G            dV = dM·Uᵀ

Tiles go through in blocks, so V and M never leave the cache. A tile's result does not depend on its block.
"""

import numpy as np
from numpy import ndarray

from fedspike.common.snn.engines.cpu import tiles
from fedspike.common.snn.engines.cpu.buffers import groups_of, scratch, zeros
from fedspike.common.snn.engines.cpu.compiling import helper, kernel
from fedspike.common.snn.engines.cpu.matmul import COLUMNS, ROWS, products
from fedspike.common.snn.engines.cpu.moments import add_moments
from fedspike.common.snn.engines.cpu.simd import LANES


def convolve(values: ndarray, bits: ndarray, pool: bool, u: ndarray, y: ndarray, sums: ndarray) -> None:
    """Write y, [N, H, W, 16·groups], and add its moments to `sums` unless that is empty."""
    _forward(values, bits, pool, u, y, sums, *_buffers(u.shape[2], y))


def gradients(values: ndarray, bits: ndarray, pool: bool, inputs: int, u: ndarray, dy: ndarray, dx: ndarray) -> ndarray:
    """Write dx, unless it is empty, and return dU. Here u is the transposed one."""
    du = zeros(36, dy.shape[3] // LANES, -(-inputs // COLUMNS) * COLUMNS, LANES)
    _backward(values, bits, pool, inputs, dy, u, du, dx, *_buffers(inputs, dy))
    return du


def _buffers(inputs: int, y: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """V, M and three strips. A block has enough tiles that reading U costs little, and few enough for the cache."""
    across, outputs = -(-y.shape[2] // 4), y.shape[3]
    block = 24 if inputs * outputs <= 64 * 64 else 48 if inputs * outputs <= 128 * 128 else 96
    block = -(-max(block, across) // ROWS) * ROWS + 1  # the spare row spreads the planes over the cache's sets
    v, m = scratch("V", 36, groups_of(inputs), block, LANES), scratch("M", 36, outputs // LANES, block, LANES)
    return v, m, zeros(3, 6, 4 * across + 2, LANES)


@helper
def _strips(x: ndarray, first: int, count: int) -> tuple[ndarray, int, int]:
    """About where these strips lie in x."""
    _, height, width, channels = x.shape
    down = (height + 3) // 4
    return x, first * height // down * width * channels, (first + count) * height // down * width * channels


@kernel
def _forward(
    values: ndarray,
    bits: ndarray,
    pool: bool,
    u: ndarray,
    y: ndarray,
    sums: ndarray,
    v: ndarray,
    m: ndarray,
    strips: ndarray,
) -> None:
    images, height, width, channels = y.shape
    down, across = (height + 3) // 4, (width + 3) // 4
    block = (v.shape[2] - 1) // across
    for start in range(0, images * down, block):
        count = min(block, images * down - start)
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_input(values, bits, pool, y, image, 4 * row, v, s * across, strips[0])
        products(v, u, m, count * across, u.shape[2], m.shape[1], np.bool_(False), _strips(y, start, count))
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_output(m, s * across, y, image, 4 * row, strips[1])
            if len(sums):
                at, pixels = (image * height + 4 * row) * width * channels, min(4, height - 4 * row) * width
                add_moments(y, at, pixels, sums, image % len(sums), strips[2])


@kernel
def _backward(
    values: ndarray,
    bits: ndarray,
    pool: bool,
    inputs: int,
    dy: ndarray,
    u: ndarray,
    du: ndarray,
    dx: ndarray,
    v: ndarray,
    m: ndarray,
    strips: ndarray,
) -> None:
    down, across = (dy.shape[1] + 3) // 4, (dy.shape[2] + 3) // 4
    block = (v.shape[2] - 1) // across
    for start in range(0, len(dy) * down, block):
        count = min(block, len(dy) * down - start)
        for s in range(count):
            image, row = divmod(start + s, down)
            tiles.transform_input(values, bits, pool, dy, image, 4 * row, v, s * across, strips[0])
            tiles.transform_gradient(dy, image, 4 * row, m, s * across, strips[1])
        products(v, m, du, inputs, count * across, m.shape[1], np.bool_(True), _strips(dy, start + count, count))
        if len(dx):
            products(m, u, v, count * across, u.shape[2], v.shape[1], np.bool_(False), _strips(dx, start, count))
            for s in range(count):
                image, row = divmod(start + s, down)
                tiles.add_back(v, s * across, dx, image, 4 * row, strips[2])
