"""What an update must be before it may touch the model. Flower's own strategies check none of this."""

import math
from dataclasses import replace

from fedspike.common.stages import compression
from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.wire.update import RATE, Update

METRICS = ("loss", "cross_entropy")
MAX_SAMPLES = 2**40


def opened(update: Update, model: ModelState, codec: str | None, private: bool) -> Update | str:
    """The update with its tensors at hand, or why it must be dropped. In a private run all weigh the same."""
    if codec and update.compressed:
        try:
            tensors = compression.decode(update.compressed, codec, model)
        except ValueError as error:
            return f"its {codec} update cannot be decoded ({error})"
        update = replace(update, delta=tensors.weights, statistics=tensors.statistics, compressed=b"")
    if private:
        problem = mismatch(update.delta, model.weights) or mismatch(update.statistics, model.statistics)
        return problem or replace(update, samples=1, metrics={})
    return fault(update, model) or update


def spike_rates(update: Update, model: ModelState) -> dict[str, float]:
    """By layer. They only inform, so one that is no rate, or not of this model, is just left out."""
    rates = {name.removeprefix(RATE): rate for name, rate in update.metrics.items() if name.startswith(RATE)}
    known = {name.removesuffix(".weight").removesuffix(".synapse") for name in model.weights}
    return {layer: rate for layer, rate in rates.items() if layer in known and 0 <= rate <= 1}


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
