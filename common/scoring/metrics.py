"""How good predictions are: accuracy, negative log-likelihood, Brier score and calibration error."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedspike.common import machine
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.scoring.calibration import BINS, bin_of, curves
from fedspike.common.scoring.early_exit import exiting, steps_at_once
from fedspike.common.scoring.energy import EnergyMeter
from fedspike.common.snn.network import Network, device_of
from fedspike.common.snn.running.ensemble import Model, members_of
from fedspike.common.snn.running.streaming import check_steppable

BATCH_ACTIVATIONS = 2**23
MOST_CONFUSED = 1000  # classes. The matrix grows with their square
SCORES = ("accuracy", "nll", "brier", "ece")


def evaluate(network: Model, samples: Samples) -> dict[str, float]:
    return scores(means_on(network, samples))


def examine(network: Network, samples: Samples) -> tuple[dict[str, float], dict[str, Any]]:
    """In one pass, the scores, and their details for the summary."""
    with EnergyMeter(network).watching() as meter:
        logits = logits_on(network, samples)
    details = _by_class(logits.argmax(1).numpy(), samples.labels, len(network.classes)) | curves(logits, samples.labels)
    return scores(means(logits, samples.labels)), details | {"energy": meter.result()}


def _by_class(answers: np.ndarray, labels: np.ndarray, classes: int) -> dict[str, Any]:
    """An absent class has no accuracy. The confusion has a row for each true class, and a column for each answer."""
    right, counts = (np.bincount(own, minlength=classes).tolist() for own in (labels[answers == labels], labels))
    found = {"class_accuracy": [hits / count if count else None for hits, count in zip(right, counts, strict=True)]}
    if classes > MOST_CONFUSED:
        return found
    pairs = np.bincount(labels * classes + answers, minlength=classes**2)
    return found | {"confusion": pairs.reshape(classes, classes).tolist()}


def means_on(network: Model, samples: Samples, check: Callable[[], None] = lambda: None) -> np.ndarray:
    return means(logits_on(network, samples, check), samples.labels)


def logits_on(network: Model, samples: Samples, check: Callable[[], None] = lambda: None) -> Tensor:
    """The network must be in eval mode. `check` is called before each batch, and may raise to stop."""
    logits = []
    with torch.no_grad():
        for batch in batches_of(network, samples):
            check()
            logits.append(network(batch).cpu())
    return torch.cat(logits)


def batches_of(network: Model, samples: Samples, steps: int = 1) -> Iterator[Tensor]:
    """`steps` times as large where the network takes one step at a time."""
    device = device_of(network)
    largest = max(member.sample_activations() for member in members_of(network))
    size = max(4, BATCH_ACTIVATIONS * steps // largest) * (1 if device.type == "cpu" else 16)
    return (normalise(samples.values[start : start + size]).to(device) for start in range(0, len(samples), size))


def evaluate_exiting(network: Model, samples: Samples, above: float | None) -> dict[str, float]:
    """With the mean number of steps that a sample took."""
    if above is None:
        steps = [member.timesteps for member in members_of(network)]
        return evaluate(network, samples) | {"mean_steps": sum(steps) / len(steps)}
    single = check_steppable(network)
    machine.keep_freed_memory()  # each turn makes its state anew
    parts = [
        exiting(single, batch, above)
        for batch in batches_of(single, samples, -(-single.timesteps // steps_at_once(single)))
    ]
    logits, taken = (torch.cat(own).cpu() for own in zip(*parts, strict=True))
    return scores(means(logits, samples.labels)) | {"mean_steps": taken.double().mean().item()}


def means(logits: Tensor, labels: np.ndarray, bins: int = BINS) -> np.ndarray:
    """Accuracy, NLL, Brier, and each bin's confidence less its accuracy, all as means over the samples.

    So the weighted mean of several sets' results is exactly the result on their union.
    Brier is a mean over classes, not a sum.
    """
    log_p = logits.double().log_softmax(1).numpy()
    p, rows = np.exp(log_p), np.arange(len(labels))
    confidence, right = p.max(1), p.argmax(1) == labels
    gaps = np.bincount(bin_of(confidence, bins), confidence - right, minlength=bins) / len(labels)
    p[rows, labels] -= 1
    return np.array([right.mean(), -log_p[rows, labels].mean(), (p**2).mean(), *gaps])


def scores(means: np.ndarray) -> dict[str, float]:
    accuracy, nll, brier, *gaps = means.tolist()
    return {"accuracy": accuracy, "nll": nll, "brier": brier, "ece": sum(map(abs, gaps))}
