"""`seeds.derive_seed` as ONNX nodes: BLAKE2b (RFC 7693) with a digest of eight bytes, for each sample of a batch."""

import math

import numpy as np

from fedspike.common.export.onnx.graph import Value

BLOCK = 128  # bytes
START = np.array([math.isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)], np.uint64)
PARAMETERS = 0x01010008  # sequential, without a key, and eight bytes of digest
ORDERS = (  # of a block's sixteen words, in each round
    *("0123456789abcdef", "ea489fd61c02b753", "b8c052fdae367194", "7931dcbe265a40f8", "905724afe1bc683d"),
    *("2c6a0b834d75fe19", "c51fed4a0763928b", "db7ec13950f4862a", "6fe9b308c2d714a5", "a2847615fb9e3cd0"),
)
# For each of the 24 half rounds: the two words for each column, and how rows 1 to 3 of the state then turn.
WORDS = np.array([[int(digit, 16) for digit in order] for order in (ORDERS * 2)[:12]]).reshape(24, 4, 2).swapaxes(1, 2)
TURNS = np.array([[np.roll(range(4), way * row) for row in (1, 2, 3)] for way in (-1, 1) * 12])


def seed_of(prefix: bytes, content: Value, length: int) -> Value:
    """From the bytes of `content`, int64 [B, length], to uint64 [B]."""
    graph, total = content.graph, len(prefix) + length
    blocks = -(-total // BLOCK)
    head = np.frombuffer(prefix.ljust(blocks * BLOCK, b"\0"), np.uint8)
    padded = content.op("Pad", [0, len(prefix), 0, blocks * BLOCK - total]).cast(np.uint64)
    places = (padded + graph.constant(head).cast(np.uint64)).shaped(0, blocks, 16, 8)
    words = places.take(0, axis=3)
    for place in range(1, 8):
        words |= places.take(place, axis=3) << 8 * place
    lower_halves = np.tile(START, (blocks, 1))
    lower_halves[:, 4] ^= np.minimum(BLOCK * np.arange(1, blocks + 1), total).astype(np.uint64)
    lower_halves[-1, 6] ^= np.uint64(2**64 - 1)
    first = START ^ np.array([PARAMETERS, *[0] * 7], np.uint64)
    state = (graph.filled(content, [8], np.uint64) + first).swapped(2)
    (state,) = graph.scan(_compress, [state], [words.op("Transpose", perm=[1, 2, 0]), lower_halves[..., None]])
    return state.take(0) >> 1


def rotated(word: Value, bits: int) -> Value:
    return word >> bits | word << 64 - bits


def _compress(state: Value, block: Value, lower_half: Value) -> list[Value]:
    """The batch is the last axis."""
    halves = state, lower_half.op("Expand", state.op("Shape"))
    rows = [half.take(range(first, first + 4)) for half in halves for first in (0, 4)]
    a, b, c, d = state.graph.scan(_half_round, rows, [block.take(WORDS), TURNS.astype(np.int64)])
    return [state ^ (a ^ c).op("Concat", b ^ d, axis=0)]


def _half_round(a: Value, b: Value, c: Value, d: Value, words: Value, turns: Value) -> list[Value]:
    for index, (far, near) in enumerate([(32, 24), (16, 63)]):
        a += b + words.take(index)
        d = rotated(d ^ a, far)
        c += d
        b = rotated(b ^ c, near)
    return [a, *(row.take(turns.take(index)) for index, row in enumerate((b, c, d)))]
