"""Every random draw comes from a generator derived here from (seed, purpose, round, client)."""

import hashlib

import numpy as np


def derive_seed(seed: int, purpose: str, round: int = 0, client: int = 0, content: bytes = b"") -> int:
    """A 63-bit seed. Changing any part gives an unrelated one."""
    key = f"{seed}/{purpose}/{round}/{client}/".encode() + content
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little") >> 1


def generator(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, purpose, round, client))
