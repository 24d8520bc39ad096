"""What an update must be before it may touch the model. Flower's own strategies check none of this."""

import math

from fedspike.common.errors import RejectedError
from fedspike.common.tensors import Arrays, ModelState, batch_norms, misshapen, not_finite
from fedspike.common.wire.update import Update

METRICS = ("loss", "cross_entropy")
MAX_SAMPLES = 2**40


def check_tensors(update: Update, model: ModelState, extras: Arrays) -> None:
    """Raises RejectedError unless it has exactly the model's tensors and the method's extras, all finite."""
    parts = (update.delta, model.weights, ""), (update.statistics, model.statistics, "")
    for found, expected, where in (*parts, (update.extras, extras, "among its extras, ")):
        if problem := misshapen(found, expected):
            raise RejectedError(where + problem)
        if problem := not_finite(found):
            raise RejectedError(where + problem, finite=False)


def check_claims(update: Update) -> None:
    """The same for the numbers that it states."""
    if not isinstance(update.samples, int) or not 0 < update.samples <= MAX_SAMPLES:
        raise RejectedError(f"its weight (sample count) is {update.samples}")
    for name in (name for own in batch_norms(update.statistics) for name in (own.variance, own.counter)):
        if name in update.statistics and (update.statistics[name] < 0).any():
            raise RejectedError(f"{name} is negative")
    for name in METRICS:
        if not math.isfinite(update.metrics.get(name, math.nan)):
            raise RejectedError(f"its {name} is missing, NaN or infinite", finite=name not in update.metrics)
