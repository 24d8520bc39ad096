"""What an update must be before it may touch the model. Flower's own strategies check none of this."""

import math

from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.update import Update

METRICS = ("loss", "cross_entropy")
MAX_SAMPLES = 2**40


def fault(update: Update, model: ModelState) -> str | None:
    """Why the update must be dropped, or None."""
    if not isinstance(update.samples, int) or not 0 < update.samples <= MAX_SAMPLES:
        return f"its weight (sample count) is {update.samples}"
    if problem := mismatch(update.delta, model.weights) or mismatch(update.statistics, model.statistics):
        return problem
    for name, values in update.statistics.items():
        if not name.endswith(".running_mean") and (values < 0).any():
            return f"{name} is negative"
    for name in METRICS:
        if not math.isfinite(update.metrics.get(name, math.nan)):
            return f"its {name} is missing, NaN or infinite"
    return None
