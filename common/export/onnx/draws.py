"""`encoders.draws_for` as ONNX nodes, to the bit, so that Poisson input and dropout are the model's own.

A sample's seed goes through NumPy's SeedSequence into its PCG64 generator. That is a linear congruence on 128 bits, so
all its states follow from the first at once. Such a number is a pair of uint64, the high half first.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedspike.common.export.onnx.graph import Value
from fedspike.common.export.onnx.hashing import seed_of
from fedspike.common.seeds import key_of
from fedspike.common.snn.spec import ModelSpec

LOW = 2**32 - 1
MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645

Wide = tuple[Value, Value]


class Need(NamedTuple):
    purpose: str
    turn: int
    shape: tuple[int, ...]  # for one sample and step


def draws(samples: Value, spec: ModelSpec, needs: Sequence[Need]) -> list[Value]:
    """For each need, float32 [B, steps, *shape]."""
    if not needs:
        return []
    content, length, found = _content(samples, spec), 2 * math.prod(spec.image_shape), []
    for need in needs:
        shape = spec.architecture.steps, *need.shape
        seed = seed_of(key_of(spec.seed, need.purpose, need.turn), content, length)
        found.append(_uniform(seed, math.prod(shape)).shaped(0, *shape))
    return found


def _content(samples: Value, spec: ModelSpec) -> Value:
    """The bytes of `encoders.contents`."""
    if spec.signal and spec.signal.mean:
        samples = (samples - np.array(spec.signal.mean, np.float32)) / np.array(spec.signal.std, np.float32)
    levels = ((samples + np.float32(1)) * np.float32(127.5)).op("Round").cast(np.int64).cast(np.uint64)
    return (levels.shaped(0, -1, 1) >> np.array([0, 8], np.uint64) & 255).shaped(0, -1).cast(np.int64)


def _uniform(seed: Value, count: int) -> Value:
    """Each state gives two draws of 24 bits. Two small tables reach them all: one of strides, and one of steps."""
    start, increment = _seeded(seed.shaped(-1, 1, 1))
    side = math.isqrt(count // 2) + 1
    strides = _jumped(start, increment, np.arange(side)[:, None] * side + 2)  # seeding takes a step, and so does a draw
    high, low = _jumped(strides, increment, np.arange(side))
    word, bits = high ^ low, high >> 58
    word = word >> bits | word << (bits * (2**64 - 1) & 63)
    pairs = word.shaped(0, -1, 1) >> np.array([8, 40], np.uint64) & 2**24 - 1
    return pairs.cast(np.float32).shaped(0, -1).first(count, axis=1) * np.float32(2**-24)


def _seeded(seed: Value) -> tuple[Wide, Wide]:
    """The generator's state before its first step, and its increment."""
    scrambled, zero = _scrambler(0x43B0D7E5, 0x931E8875), seed & 0
    pool = [scrambled(word) for word in (seed & LOW, seed >> 32, zero, zero)]
    for source, target in itertools.permutations(range(4), 2):
        mixed = pool[target] * 0xCA01F9DD + scrambled(pool[source]) * (2**32 - 0x4973F715) & LOW
        pool[target] = mixed ^ mixed >> 16
    scrambled = _scrambler(0x8B51F9DD, 0x58F38DED)
    words = [scrambled(word) for word in pool * 2]
    first, second, high, low = (words[index] | words[index + 1] << 32 for index in range(0, 8, 2))
    increment = high << 1 | low >> 63, low << 1 | 1
    return _sum((first, second), increment), increment


def _scrambler(constant: int, factor: int) -> Callable[[Value], Value]:
    def scrambled(word: Value) -> Value:
        nonlocal constant
        word, constant = word ^ constant, constant * factor & LOW
        word = word * constant & LOW
        return word ^ word >> 16

    return scrambled


def _jumped(state: Wide, increment: Wide, steps: np.ndarray) -> Wide:
    """After n steps, the state is mⁿ·state + (mⁿ − 1)/(m − 1)·increment."""
    powers = np.frompyfunc(lambda n: pow(MULTIPLIER, int(n), (MULTIPLIER - 1) << 128), 1, 1)(steps)
    return _sum(_product(state, powers), _product(increment, (powers - 1) // (MULTIPLIER - 1)))


def _sum(one: Wide, other: Wide) -> Wide:
    carry = (one[1] >> 1) + (other[1] >> 1) + (one[1] & other[1] & 1) >> 63
    return one[0] + other[0] + carry, one[1] + other[1]


def _product(wide: Wide, factors: Any) -> Wide:
    """`factors` is an array of Python's integers."""
    high, low = wide
    upper, lower = ((factors >> shift & 2**64 - 1).astype(np.uint64) for shift in (64, 0))
    top, bottom, factor_top, factor_bottom = low >> 32, low & LOW, lower >> np.uint64(32), lower & np.uint64(LOW)
    middle = top * factor_bottom + (bottom * factor_bottom >> 32)
    carry = top * factor_top + (middle >> 32) + (bottom * factor_top + (middle & LOW) >> 32)
    return high * lower + low * upper + carry, low * lower
