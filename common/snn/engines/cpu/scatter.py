"""A 3×3 convolution of sparse spikes, event by event: a spike at pixel p of channel c does

    y[p − offset_k] += w[:, c, k]        for each of the nine taps k

The sums of the 3×3 pixels around p slide along a row in registers, 16 outputs at a time. Inputs go in
chunks of 64 channels: one word of bits, and about the weights that the first-level cache holds. In
`partial`, a spare column on each side and a spare row between images take what falls outside.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray

from fedspike.common.snn.engines.cpu.buffers import empty, groups_of, scratch
from fedspike.common.snn.engines.cpu.compiling import helper, kernel
from fedspike.common.snn.engines.cpu.inputs import Input
from fedspike.common.snn.engines.cpu.moments import add_moments
from fedspike.common.snn.engines.cpu.simd import LANES, count_ones, load, prefetch, read, store
from fedspike.common.snn.engines.cpu.tiles import put

CHUNK = 64
PIXELS = 1024  # that one chunk of weights serves before the next is loaded
DENSEST = 0.13  # the share of neurons firing above which Winograd is faster


def suits(x: Input, each_image: bool) -> ndarray:
    """For each image of the batch, whether its spikes are sparse enough; or the batch's are, on average."""
    batch = len(x.handle)
    if not len(x.bits) or x.pool or x.channels % CHUNK:
        return np.zeros(batch, bool)
    words, counts = x.bits.view(np.uint64).reshape(batch, -1), np.empty(batch, np.int64)
    _count(words, counts)
    return np.broadcast_to((counts if each_image else counts.mean()) < DENSEST * CHUNK * words.shape[1], batch)


def arranged(weight: ndarray) -> ndarray:
    """[outputs, inputs, 3, 3] as [groups of outputs, inputs, 9, 16]."""
    outputs, inputs = weight.shape[:2]
    padded = np.pad(weight, ((0, -outputs % LANES), (0, 0), (0, 0), (0, 0))) if outputs % LANES else weight
    taps = empty(groups_of(outputs), inputs, 9, LANES)
    taps[:] = padded.reshape(-1, LANES, inputs, 9).transpose(0, 2, 3, 1)
    return taps


def convolve(bits: ndarray, taps: ndarray, y: ndarray, sums: ndarray) -> None:
    """From bits [N, H, W, groups] to y [N, H, W, 16·groups], whose moments are added to `sums` unless it is empty."""
    _, height, width, _ = bits.shape
    images = max(1, PIXELS // (height * width))
    partial = scratch("partial", images * (height + 1) + 1, width + 2, LANES)
    _convolve(bits.view(np.uint64), taps, y, sums, images, partial)


@kernel
def _count(words: ndarray, counts: ndarray) -> None:
    for row in range(len(words)):
        total = 0
        for column in range(words.shape[1]):
            total += count_ones(words[row, column])
        counts[row] = total


@helper
def _column(array: ndarray, at: int, step: int) -> tuple:
    return load(array, at), load(array, at + step), load(array, at + 2 * step)


@helper
def _plus(column: tuple, taps: ndarray, at: int) -> tuple:
    """The lowest tap belongs to the highest pixel."""
    return column[0] + load(taps, at + 6 * LANES), column[1] + load(taps, at + 3 * LANES), column[2] + load(taps, at)


@kernel
def _convolve(words: ndarray, taps: ndarray, y: ndarray, sums: ndarray, images: int, partial: ndarray) -> None:
    _, height, width, channels = y.shape
    chunks, down = words.shape[3], (width + 2) * LANES
    for first in range(0, len(y), images):
        count = min(images, len(y) - first)
        for g in range(len(taps)):
            for at in range(0, (count * (height + 1) + 1) * down, LANES):
                store(partial, at, 0.0)
            for chunk in range(chunks):
                base = (g * chunks + chunk) * CHUNK * 9 * LANES
                for row in range(count * height):
                    source, target = (first * height + row) * width * chunks + chunk, (row + row // height) * down
                    left, middle = _column(partial, target, down), _column(partial, target + LANES, down)
                    for w in range(width):
                        prefetch(taps, base + CHUNK * 9 * LANES + (row * width + w) * 9)
                        right, word = _column(partial, target + (w + 2) * LANES, down), read(words, source + w * chunks)
                        while word:
                            at = base + np.intp(trailing_zeros(word)) * 9 * LANES
                            left, middle = _plus(left, taps, at + 2 * LANES), _plus(middle, taps, at + LANES)
                            right, word = _plus(right, taps, at), word & (word - np.uint64(1))
                        put(partial, target + w * LANES, down, left)
                        left, middle = middle, right
                    put(partial, target + width * LANES, down, left)
            for row in range(count * height):
                source, start = (row + row // height + 1) * down + LANES, (first * height + row) * width * channels
                for w in range(width):
                    store(y, start + w * channels + g * LANES, load(partial, source + w * LANES))
        for image in range(first, first + count if len(sums) else first):
            for top in range(0, height, 4):
                start = (image * height + top) * width * channels
                add_moments(y, start, min(4, height - top) * width, sums, image % len(sums), partial)
