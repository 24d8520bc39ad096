"""A batch norm's mean and variance, and those of several groups of samples taken together."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fedspike.common.tensors import Arrays, BatchNorm


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, statistics: Arrays, norm: str) -> Self:
        return cls(*(statistics[name] for name in BatchNorm.of(norm)[:2]))

    @np.errstate(over="ignore")  # whoever uses them checks that they are finite
    def named(self, norm: str) -> Arrays:
        """As the tensors of that module."""
        return {name: part.astype(np.float32) for name, part in zip(BatchNorm.of(norm), self, strict=False)}


def pooled(groups: Sequence[tuple[int, Moments]]) -> Moments:
    """From each group's size and moments. The variance is that within the groups plus that between them."""
    sizes = [size for size, _ in groups]
    means, variances = (np.array(parts, np.float64) for parts in zip(*(own for _, own in groups), strict=True))
    mean = np.average(means, axis=0, weights=sizes)
    return Moments(mean, np.average(variances + (means - mean) ** 2, axis=0, weights=sizes))
