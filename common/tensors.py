"""A model's tensors as plain named arrays, the form in which they are sent, averaged and stored."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike

Arrays = dict[str, np.ndarray]


class BatchNorm(NamedTuple):
    """The names of one module's running statistics, as torch gives them."""

    mean: str
    variance: str
    counter: str  # which a user's own kind of norm may lack

    @classmethod
    def of(cls, module: str) -> Self:
        return cls(f"{module}.running_mean", f"{module}.running_var", f"{module}.num_batches_tracked")


def batch_norms(statistics: Arrays) -> list[BatchNorm]:
    """The modules that hold both a running mean and a running variance."""
    found = map(BatchNorm.of, dict.fromkeys(name.rpartition(".")[0] for name in statistics))
    return [own for own in found if own.mean in statistics and own.variance in statistics]


@dataclass(frozen=True)
class ModelState:
    weights: Arrays  # what gradients train. Clients send their change
    statistics: Arrays  # all else: running statistics, counters, masks, frozen weights. Clients send their values

    @property
    def arrays(self) -> Arrays:
        return self.weights | self.statistics

    def like(self, arrays: Arrays) -> "ModelState":
        """Other arrays, in the roles that their names have here."""
        statistics = {name: array for name, array in arrays.items() if name in self.statistics}
        return ModelState({name: array for name, array in arrays.items() if name not in statistics}, statistics)

    def without(self, names: Collection[str]) -> "ModelState":
        return self.like({name: array for name, array in self.arrays.items() if name not in names})


def blank(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that take no memory, to compare other arrays' shapes and types with."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def read_only(arrays: Arrays) -> Arrays:
    return {name: np.broadcast_to(array, array.shape) for name, array in arrays.items()}


def byte_count(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def part(arrays: Arrays, prefix: str) -> Arrays:
    """The inverse of `prefixed`, among other arrays."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def pack(arrays: Arrays, metadata: dict[str, str] | None = None) -> bytes:
    """As safetensors. On the wire this is one Flower array, since each of those costs two HTTP requests."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def unpack(content: bytes) -> Arrays:
    """Checks the sizes in the header against the content before it allocates."""
    return dict(sorted(safetensors.numpy.load(content).items()))


def norm(arrays: Arrays) -> float:
    """The Euclidean length of all as one vector."""
    return math.sqrt(sum(np.square(array, dtype=np.float64).sum() for _, array in sorted(arrays.items())))


def checksum(arrays: Arrays) -> str:
    """Of the tensors' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for _, array in sorted(arrays.items()):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def mismatch(found: Arrays, expected: Arrays) -> str | None:
    """The first way in which `found` is not a finite set of the same tensors as `expected`."""
    return misshapen(found, expected) or not_finite(found)


def not_finite(arrays: Arrays) -> str | None:
    broken = (name for name, array in arrays.items() if not np.isfinite(array).all())
    return next((f"{name} holds NaN or infinite values" for name in broken), None)


def misshapen(found: Arrays, expected: Arrays) -> str | None:
    if missing := expected.keys() - found.keys():
        return f"{min(missing)} is missing"
    if extra := found.keys() - expected.keys():
        return f"{min(extra)[:80]!r} is not a tensor of this model"
    for name, model in expected.items():
        array = found[name]
        if array.shape != model.shape:
            return f"{name} has shape {array.shape}, not {model.shape}"
        if array.dtype != model.dtype:
            return f"{name} is {array.dtype}, not {model.dtype}"
    return None
