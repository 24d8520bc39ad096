"""A mean over seeds, with its 95% interval from Student's t distribution."""

import functools
import math
import statistics
from collections.abc import Sequence

import numpy as np


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """One value has no interval."""
    if len(values) < 2:
        return values[0], None
    return statistics.mean(values), t_975(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))


@functools.cache
def t_975(freedom: int) -> float:
    """With t = √ν·tan θ, the density is proportional to cos^(ν−1) θ. This spares every client SciPy."""
    angles = np.linspace(0, math.pi / 2, 200_001)
    density = np.cos(angles) ** (freedom - 1)
    below = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * below[-1], below, angles))
