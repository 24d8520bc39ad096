"""A mean over seeds, with its 95% interval from Student's t distribution."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit


def mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """One value has no interval."""
    if len(values) < 2:
        return values[0], None
    quantile = float(stdtrit(len(values) - 1, 0.975))
    return statistics.mean(values), quantile * statistics.stdev(values) / math.sqrt(len(values))
