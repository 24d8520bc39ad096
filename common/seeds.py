"""Every random draw comes from a generator derived here from (seed, purpose, round, client), unless it is a secret."""

import hashlib
import math
import os
from typing import Any, Protocol

import numpy as np


class Draws(Protocol):
    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> np.ndarray: ...


class SecretDraws:
    """Every value from the operating system: the state of a NumPy generator can be worked out from its output."""

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> np.ndarray:
        """By the Box-Muller transform, from as many bits as the type is wide."""
        width = np.dtype(dtype).itemsize
        bits = np.frombuffer(os.urandom(2 * width * math.prod(size)), f"u{width}").reshape(2, *size)
        radius, angle = (bits.astype(dtype) + dtype(0.5)) * dtype(256.0**-width)
        return np.sqrt(-2 * np.log(radius)) * np.cos(dtype(2 * np.pi) * angle)


def key_of(seed: int, purpose: str, round: int = 0, client: int = 0) -> bytes:
    return f"{seed}/{purpose}/{round}/{client}/".encode()


def derive_seed(seed: int, purpose: str, round: int = 0, client: int = 0, content: bytes = b"") -> int:
    """A 63-bit seed. Changing any part gives an unrelated one."""
    key = key_of(seed, purpose, round, client) + content
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little") >> 1


def generator(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, round, client))
