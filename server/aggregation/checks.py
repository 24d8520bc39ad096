"""What an update must be before it may touch the model. Flower's own strategies check none of this."""

import math
from dataclasses import replace

from fedspike.common.errors import RejectedError
from fedspike.common.stages import compression
from fedspike.common.tensors import COUNTER, VARIANCE, Arrays, ModelState, misshapen, not_finite
from fedspike.common.wire.update import RATE, Update

METRICS = ("loss", "cross_entropy")
MAX_SAMPLES = 2**40


def decompressed(update: Update, model: ModelState, codec: str | None) -> Update:
    if not (codec and update.compressed):
        return update
    try:
        tensors = compression.decode(update.compressed, codec, model)
    except ValueError as error:
        raise RejectedError(f"its {codec} update cannot be decoded ({error})") from None
    return replace(update, delta=tensors.weights, statistics=tensors.statistics, compressed=b"")


def check_tensors(update: Update, model: ModelState, extras: Arrays) -> None:
    """Raises RejectedError unless it has exactly the model's tensors and the method's extras, all finite."""
    parts = (update.delta, model.weights, ""), (update.statistics, model.statistics, "")
    for found, expected, where in (*parts, (update.extras, extras, "among its extras, ")):
        if problem := misshapen(found, expected):
            raise RejectedError(where + problem)
        if problem := not_finite(found):
            raise RejectedError(where + problem, finite=False)


def check_claims(update: Update) -> None:
    """The same for the numbers that a private update does not have."""
    if not isinstance(update.samples, int) or not 0 < update.samples <= MAX_SAMPLES:
        raise RejectedError(f"its weight (sample count) is {update.samples}")
    for name, values in update.statistics.items():
        if name.endswith((VARIANCE, COUNTER)) and (values < 0).any():
            raise RejectedError(f"{name} is negative")
    for name in METRICS:
        if not math.isfinite(update.metrics.get(name, math.nan)):
            raise RejectedError(f"its {name} is missing, NaN or infinite", finite=name not in update.metrics)


def spike_rates(update: Update, model: ModelState) -> dict[str, float]:
    """By layer. They only inform, so one that is no rate, or not of this model, is just left out."""
    rates = {name.removeprefix(RATE): rate for name, rate in update.metrics.items() if name.startswith(RATE)}
    known = {name.removesuffix(".weight").removesuffix(".synapse") for name in model.weights}
    return {layer: rate for layer, rate in rates.items() if layer in known and 0 <= rate <= 1}
