"""Samples that would crowd the memory stay in a file, and are read when they are used."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common import machine
from fedspike.common.errors import RunError

SHARE_OF_MEMORY = 8  # a run holds a few copies of its data
CHUNK_BYTES = 2**24


def most_in_memory() -> int:
    return machine.total_memory() // SHARE_OF_MEMORY


@dataclass(frozen=True, eq=False)
class OnDisk:
    """Some rows of a file of raw values. Indexing chooses among them, and `np.asarray` reads them."""

    path: Path
    dtype: np.dtype
    row_shape: tuple[int, ...]
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> "OnDisk":
        return replace(self, rows=self.rows[chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        found = np.empty(self.shape, self.dtype)
        try:
            with open(self.path, "rb") as file:
                for target, row in zip(found, self.rows.tolist(), strict=True):
                    file.seek(row * target.nbytes)
                    if file.readinto(target.data) < target.nbytes:
                        raise OSError(0, "it has been cut short")
        except OSError as error:
            raise RunError(f"Cannot read {self.path}, which holds the decoded data: {error.strerror}.") from None
        return found.astype(dtype or self.dtype, copy=False)


Values = np.ndarray | OnDisk


def bytes_in_memory(values: Values) -> int:
    return values.rows.nbytes if isinstance(values, OnDisk) else values.nbytes


def chunks(values: Values) -> Iterator[np.ndarray]:
    size = max(1, CHUNK_BYTES // (values.dtype.itemsize * math.prod(values.shape[1:])))
    return (np.ascontiguousarray(values[start : start + size]) for start in range(0, len(values), size))
