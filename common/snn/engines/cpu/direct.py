"""A 3×3 convolution and its two gradients as products of bfloat16 (see amx.py). Spikes and their pools are exact in it.

A few images lie one after another on a sheet, [places, channels], with a zero after each row and a row of zeros between
images. The three neighbours in a row are then one run of 3·C values, so a tile reads them where they lie:

    y[p] = Σ_r sheet[p + r·(W + 1)][:3C]·w[r]        dw[r] = Σ_p dy[p]ᵀ·sheet[p + r·(W + 1)][:3C]

dx is the first with dy and the mirrored weights. The second sums over places, so there each word holds two images.
"""

import functools
from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedspike.common.snn.engines.cpu import amx
from fedspike.common.snn.engines.cpu.amx import SHAPES, TILE, add_term, begin_block, end_block, paired
from fedspike.common.snn.engines.cpu.buffers import HALF, empty, groups_of, zeros
from fedspike.common.snn.engines.cpu.compiling import helper, kernel, subroutine
from fedspike.common.snn.engines.cpu.convolution import Convolution
from fedspike.common.snn.engines.cpu.inputs import Input, _two_bits
from fedspike.common.snn.engines.cpu.moments import add_moments
from fedspike.common.snn.engines.cpu.simd import LANES, full, load, read, store, where, write
from fedspike.common.snn.engines.cpu.synapses import Writer
from fedspike.common.snn.engines.cpu.threads import summed

PLACES = 256  # pairs on a sheet, at least
CACHED_BYTES = 2**19  # of gradients that are used as soon as they are written


class Direct(Convolution):
    dtype = HALF  # the layer's other kernels wait for memory

    def __init__(self, x: Input, weight: Tensor, training: bool) -> None:
        super().__init__(x, weight, training)
        height, width, self.outputs = self.shape
        self.inputs, each = x.handle.shape[4], (height + 1) * (width + 1)
        self.pairs = -(-PLACES // each)
        self.places = self.pairs * each
        self.margin = 2 * width + 4 * LANES  # that the last tiles read

    def prepare(self) -> Any:
        return _packed(self.weight, False)

    def currents(self, prepared: Any, first: int, last: int, out: ndarray, sums: ndarray) -> None:
        sheet, y = zeros(2 * self.places + self.margin, self.inputs, dtype=HALF), out.reshape(-1, *self.shape)
        _forward(*self._images(first, last), self.x.pool, prepared, y, sums, 2 * self.pairs, sheet, _block(y), SHAPES)

    def gradients(self, grad: ndarray, part: slice, wants_input: bool, write: Writer) -> tuple[ndarray, ndarray]:
        dx = empty(len(grad) * wants_input, *self.x.handle.shape[1:], dtype=HALF)
        mirrored = _packed(self.weight, True) if wants_input else empty(0, 0, 0)
        least = 2 * self.pairs // np.gcd(2 * self.pairs, self.steps)
        size, rows = least * max(1, CACHED_BYTES // (least * grad[0].nbytes)), self.places + self.margin

        def share(first: int, last: int) -> ndarray:
            dw = zeros(-(-self.outputs // 32) * 32, 3, -(-3 * self.inputs // 32) * 32)
            sheets = (
                zeros(rows, self.inputs),
                zeros(rows, self.outputs),
                zeros(2 * rows * wants_input, self.outputs, dtype=HALF),
            )
            room = 2 * self.pairs, *sheets, empty(rows, self.outputs), _block(dx), SHAPES
            for start in range(first, last, size):
                write(start, end := min(start + size, last))
                planes = (array[start:end].reshape(-1, *array.shape[2:]) for array in (grad, dx))
                _backward(
                    *self._images(part.start + start, part.start + end), self.x.pool, mirrored, *planes, dw, *room
                )
            return dw

        dw, (outputs, inputs) = summed(share, len(grad), 2 * grad.size * self.cost), self.weight.shape[:2]
        taps = dw[:outputs, :, : 3 * self.inputs].reshape(outputs, 3, 3, -1)[..., :inputs]
        return dx, np.ascontiguousarray(taps.transpose(0, 3, 1, 2))


def _block(y: ndarray) -> ndarray:
    return empty(2 * LANES, y.shape[-1])


def _packed(weight: ndarray, mirrored: bool) -> ndarray:
    """[groups of outputs, 3 rows of taps · their tiles, TILE]"""
    places = _places(weight.shape, mirrored)
    _gather(weight.view(np.uint32), places, (words := empty(*places.shape[:2], TILE)).view(np.uint16))
    return words


@functools.lru_cache(maxsize=64)
def _places(shape: tuple[int, ...], mirrored: bool) -> ndarray:
    """Where in the weight each bfloat16 of its packed form comes from, or −1 for a zero."""
    index = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    index = index[:, :, ::-1, ::-1].swapaxes(0, 1) if mirrored else index
    index = np.pad(index, [(0, -size % LANES) for size in index.shape[:2]] + [(0, 0)] * 2, constant_values=-1)
    runs = index.transpose(0, 2, 3, 1).reshape(len(index), 3, -1)
    runs = np.pad(runs, [(0, 0), (0, 0), (0, -runs.shape[2] % 32)], constant_values=-1)
    return np.ascontiguousarray(runs.reshape(groups_of(len(index)), LANES, -1, LANES, 2).transpose(0, 2, 3, 1, 4))


@kernel
def _gather(weight: ndarray, places: ndarray, halves: ndarray) -> None:
    for at in range(places.size):
        place = read(places, at)
        write(halves, at, (read(weight, max(place, 0)) + 0x8000) >> 16 if place >= 0 else 0)


@helper
def _pixel(values: ndarray, bits: ndarray, pool: bool, image: int, h: int, w: int, group: int) -> Any:
    _, height, width, depth = values.shape if len(values) else bits.shape
    if len(values):
        real = np.uint16((1 << min(LANES, depth - group * LANES)) - 1)
        return where(real, load(values, ((image * height + h) * width + w) * depth + group * LANES), 0.0)
    if pool:
        upper = ((image * height + 2 * h) * width + 2 * w) * depth + group
        return _two_bits(bits, upper, depth) + _two_bits(bits, upper + width * depth, depth)
    return where(read(bits, ((image * height + h) * width + w) * depth + group), 1.0, 0.0)


@subroutine
def _lay_out(
    values: ndarray, bits: ndarray, pool: bool, first: int, count: int, like: ndarray, plain: ndarray, pairs: ndarray
) -> None:
    """So many images onto either sheet, unless it is empty. They are as high and wide as those of `like`."""
    _, height, width, _ = like.shape
    each, channels = (height + 1) * (width + 1), pairs.shape[1] if len(pairs) else plain.shape[1]
    for image in range(0, count, 2):
        both = image + 1 < count
        for h in range(height):
            row = (h + 1) * (width + 1) + 1
            for group in range(channels // LANES):
                for w in range(width):
                    one = _pixel(values, bits, pool, first + image, h, w, group)
                    other = _pixel(values, bits, pool, first + image + 1, h, w, group) if both else full(0.0)
                    at = (row + w) * channels + group * LANES
                    if len(plain):
                        store(plain, image * each * channels + at, one)
                        store(plain, (image + 1) * each * channels + at, other)
                    if len(pairs):
                        store(pairs, image // 2 * each * channels + at, paired(one, other))


@subroutine
def _convolve(sheet: ndarray, weights: ndarray, y: ndarray, first: int, count: int, block: ndarray) -> None:
    _, height, width, outputs = y.shape
    inputs, terms = sheet.shape[1], weights.shape[1] // 3
    end = (count * (height + 1) - 1) * (width + 1) - 1
    to, h, w = first * height * width * outputs, 0, 0
    for place in range(0, end, 2 * LANES):
        for group in range(0, len(weights), 2):
            wide, b = group + 1 < len(weights), group * 3 * terms * TILE
            begin_block(block, 0, outputs, False)
            for row in range(3):
                a = (place + row * (width + 1)) * inputs
                for _ in range(terms):
                    left, right = (sheet, a, a + LANES * inputs, inputs), (weights, b, b + 3 * terms * TILE, LANES)
                    add_term(left, right, place + LANES < end, wide)
                    a, b = a + 2 * LANES, b + TILE
            end_block(block, group * LANES, outputs, wide)
        for own in range(min(2 * LANES, end - place)):
            if h < height and w < width:
                for c in range(0, outputs, LANES):
                    store(y, to + c, load(block, own * outputs + c))
                to += outputs
            h, w = (h, w + 1) if w < width else (h + 1 if h < height else 0, 0)


@kernel
def _forward(
    values: ndarray,
    bits: ndarray,
    pool: bool,
    weights: ndarray,
    y: ndarray,
    sums: ndarray,
    images: int,
    sheet: ndarray,
    block: ndarray,
    shapes: ndarray,
) -> None:
    amx.configure(shapes, 0, 0)
    pixels, outputs = y.shape[1] * y.shape[2], y.shape[3]
    for first in range(0, len(y), images):
        count = min(images, len(y) - first)
        _lay_out(values, bits, pool, first, count, y, sheet, block[:0])
        _convolve(sheet, weights, y, first, count, block)
        for image in range(first, first + count if len(sums) else first):
            for pixel in range(0, pixels, 256):
                add_moments(
                    y, (image * pixels + pixel) * outputs, min(256, pixels - pixel), sums, image % len(sums), block
                )
    amx.release()


@kernel
def _backward(
    values: ndarray,
    bits: ndarray,
    pool: bool,
    mirrored: ndarray,
    dy: ndarray,
    dx: ndarray,
    dw: ndarray,
    images: int,
    x_pairs: ndarray,
    dy_pairs: ndarray,
    dy_plain: ndarray,
    turned: ndarray,
    block: ndarray,
    shapes: ndarray,
) -> None:
    amx.configure(shapes, 0, 0)
    (_, height, width, outputs), inputs, stride = dy.shape, x_pairs.shape[1], 3 * dw.shape[2]
    for first in range(0, len(dy), images):
        count = min(images, len(dy) - first)
        _lay_out(values, bits, pool, first, count, dy, dy_plain[:0], x_pairs)
        _lay_out(dy, bits, False, first, count, dy, dy_plain, dy_pairs)
        if len(dx):
            _convolve(dy_plain, mirrored, dx, first, count, block)
        end = (count + 1) // 2 * (height + 1) * (width + 1)
        for at in range(end * outputs, (end + width + 2 + LANES) * outputs, LANES):  # what a fuller sheet has left
            store(dy_pairs, at, 0.0)
        terms = -(-(end - width - 2) // LANES)
        for c in range(0, outputs, LANES):
            for k in range(terms):
                amx.transpose(
                    dy_pairs, (k * LANES + width + 2) * outputs + c, outputs, turned, (c * terms + k * LANES) * LANES
                )
        for c in range(0, outputs, 2 * LANES):
            for row in range(3):
                for column in range(0, 3 * inputs, 2 * LANES):
                    wide, at = column + LANES < 3 * inputs, c * stride + row * dw.shape[2] + column
                    a, b = c * terms * LANES, row * (width + 1) * inputs + column
                    begin_block(dw, at, stride, True)
                    for _ in range(terms):
                        left, right = (turned, a, a + terms * TILE, LANES), (x_pairs, b, b + LANES, inputs)
                        add_term(left, right, c + LANES < outputs, wide)
                        a, b = a + TILE, b + LANES * inputs
                    end_block(dw, at, stride, wide)
    amx.release()
