"""Stopping each sample at the first step at which the model is sure enough."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedspike.common.errors import InputError
from fedspike.common.snn import streaming
from fedspike.common.snn.network import Network

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)


def check_threshold(above: float | None) -> None:
    if above is not None and not (isinstance(above, int | float) and 0 <= above <= 1):
        raise InputError(f"The confidence to exit above is {above}, but it must be from 0 to 1, such as 0.9.")


def sureness(network: Network, logits: Tensor, steps: int) -> Tensor:
    """The confidence after so many steps. Those of a signal that are still to come count as logits of zero.

    A network over time is otherwise sure, and wrong, before it has heard enough to fill its filters.
    """
    return (logits * (steps / network.timesteps) if network.spec.signal else logits).softmax(1).amax(1)


def exiting(network: Network, x: Tensor, above: float) -> tuple[Tensor, Tensor]:
    """Each sample's logits, and how many steps it took. One that has stopped is computed no further."""
    logits, steps = x.new_zeros(len(x), len(network.classes)), torch.zeros(len(x), dtype=torch.int64)
    going, state = torch.arange(len(x)), None
    for step in range(network.timesteps):
        found, state = streaming.step(network, x[going, step] if network.spec.signal else x[going], state)
        logits[going], steps[going] = found, step + 1
        unsure = (sureness(network, found, step + 1) <= above).cpu()
        if not unsure.any():
            break
        if not unsure.all():
            going, state = going[unsure], tuple(own[unsure] for own in state)
    return logits, steps


def until_sure(network: Network, sample: Tensor, above: float) -> Tensor:
    """As `Network.opinions_on` for a batch of one, up to the step at which it exits."""
    opinions, state = [], None
    for step in range(network.timesteps):
        own, logits, state = streaming.advance(network, sample[:, step] if network.spec.signal else sample, state)
        opinions.append(own)
        if sureness(network, logits, step + 1) > above:
            break
    return torch.stack(opinions[-1:] if network.spec.architecture.prediction == "last-step" else opinions)[None]


def so_far(network: Network, opinions: Tensor) -> Tensor:
    """From [passes, T, B, classes], the logits after each step, [T, B, classes]."""
    return torch.stack([network.combine_opinions(opinions[:, :end]) for end in range(1, opinions.shape[1] + 1)])


def exit_curve(
    network: Network, logits: Tensor, labels: np.ndarray, energy: dict[str, Any] | None, once: float
) -> list[dict[str, Any]]:
    """What each threshold would give, from `so_far`. Each step costs the same, but for what is paid `once`."""
    confidence = torch.stack([sureness(network, own, steps) for steps, own in enumerate(logits, start=1)]).numpy()
    guess, rows = logits.argmax(2).numpy(), []
    for above in THRESHOLDS:
        sure = confidence > above
        sure[-1] = True
        last = sure.argmax(0)
        row = {"above": above, "accuracy": (guess[last, np.arange(len(last))] == labels).mean().item()}
        row["mean_steps"] = last.mean().item() + 1
        if energy:
            row["microjoules"] = once + (energy["microjoules"] - once) * row["mean_steps"] / len(logits)
        rows.append(row)
    return rows
