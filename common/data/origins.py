"""Where samples come from, so that those of one fold or one recording can be kept together.

A group's name is kept as a code, which also gives it a place from 0 to 1 that no other group can change.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

BITS = 31
LAST_DIGITS = re.compile(r"[0-9](?![0-9])")  # of each number


@dataclass(frozen=True)
class Origins:
    recordings: np.ndarray  # a code for each sample. Those of one recording stand in the order of their time
    folds: np.ndarray | None = None
    overlap: int = 0  # so many of the windows before a window share rows with it

    @classmethod
    def named(cls, recordings: Sequence[str], folds: Sequence[str | None]) -> Self:
        return cls(codes_of(recordings), codes_of(own or "" for own in folds) if any(folds) else None)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        folds = None if self.folds is None else self.folds[chosen]
        return replace(self, recordings=self.recordings[chosen], folds=folds)


def codes_of(names: Iterable[str]) -> np.ndarray:
    names = list(names)
    codes = {name: _code(name) for name in set(names)}
    return np.array([codes[name] for name in names], np.int64)


def places_of(codes: np.ndarray) -> np.ndarray:
    return codes / 2 ** (2 * BITS)


def _code(name: str) -> int:
    """Names that count up lie a fifth apart, so a fifth of even a few of them is a fifth.

    A change here would move the test set of every stored run.
    """
    fifths = sum(map(int, LAST_DIGITS.findall(name))) % 5
    place = (_hashed(LAST_DIGITS.sub("#", name)) + fifths * 2**BITS // 5) % 2**BITS
    return place << BITS | _hashed(name)


def _hashed(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()) % 2**BITS
