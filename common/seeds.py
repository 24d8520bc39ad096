"""Every random draw comes from a generator derived here from (seed, purpose, round, client), unless it is a secret."""

import hashlib
import math
import os
from typing import Protocol

import numpy as np


class Draws(Protocol):
    def standard_normal(self, size: tuple[int, ...], dtype: type[np.float32]) -> np.ndarray: ...


class SecretDraws:
    """Every value from the operating system: the state of a NumPy generator can be worked out from its output."""

    def standard_normal(self, size: tuple[int, ...], dtype: type[np.float32]) -> np.ndarray:
        """By the Box-Muller transform."""
        bits = np.frombuffer(os.urandom(8 * math.prod(size)), np.uint32).reshape(2, *size)
        radius, angle = (bits.astype(dtype) + dtype(0.5)) * dtype(2**-32)
        return np.sqrt(-2 * np.log(radius)) * np.cos(dtype(2 * np.pi) * angle)


def derive_seed(seed: int, purpose: str, round: int = 0, client: int = 0, content: bytes = b"") -> int:
    """A 63-bit seed. Changing any part gives an unrelated one."""
    key = f"{seed}/{purpose}/{round}/{client}/".encode() + content
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little") >> 1


def generator(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, round, client))
