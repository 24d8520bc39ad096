"""Stopping each sample at the first step at which the model is sure enough."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedspike.common.errors import InputError
from fedspike.common.snn.network import Network
from fedspike.common.snn.running import streaming

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
STRETCH = 16  # steps of a network over time between looks at its confidence. Single steps are five times slower


def check_exit(model: object, above: float) -> None:
    if not (isinstance(above, int | float) and 0 <= above <= 1):
        raise InputError(f"The confidence to exit above is {above}, but it must be from 0 to 1, such as 0.9.")
    streaming.check_steppable(model)


def sureness(network: Network, logits: Tensor, done: int = 0) -> Tensor:
    """The confidence after each step, from [steps, B, classes] that follow `done` others.

    The steps of a signal that are still to come count as logits of zero. A network over time is otherwise sure, and
    wrong, before it has heard enough to fill its filters.
    """
    steps = torch.arange(done + 1, done + len(logits) + 1, device=logits.device)[:, None, None]
    return (logits * (steps / network.timesteps) if network.spec.signal else logits).softmax(2).amax(2)


def steps_at_once(network: Network) -> int:
    return STRETCH if streaming.takes_stretches(network) else 1


def _turns(network: Network, x: Tensor, above: float) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """For each turn: the samples still going, each step's own logits, the answers so far, and the steps taken."""
    length = steps_at_once(streaming.check_steppable(network))
    going, state = torch.arange(len(x), device=x.device), None
    for done in range(0, network.timesteps, length):
        given = x[:, done : min(done + length, network.timesteps)] if network.spec.signal else x
        own, found, state = streaming.advance(network, given[going], state, length > 1)
        sure = sureness(network, found, done) > above
        last = (sure.cumsum(0) == 0).sum(0).clamp(max=len(found) - 1)
        yield going, own, found[last, torch.arange(len(going))], done + last + 1
        unsure = ~sure.any(0)
        if not unsure.any() or done + length >= network.timesteps:
            return
        if not unsure.all():
            going, state = going[unsure], tuple(own[unsure] for own in state)


def exiting(network: Network, x: Tensor, above: float) -> tuple[Tensor, Tensor]:
    """Each sample's logits, and how many steps it took. One that has stopped takes no further turn."""
    logits, steps = x.new_zeros(len(x), len(network.classes)), x.new_zeros(len(x), dtype=torch.int64)
    for going, _, found, taken in _turns(network, x, above):
        logits[going], steps[going] = found, taken
    return logits, steps


def until_sure(network: Network, sample: Tensor, above: float) -> Tensor:
    """As `Network.opinions_on` for a batch of one, up to the step at which it exits."""
    _, own, _, taken = zip(*_turns(network, sample, above), strict=True)
    opinions = torch.cat(own)[: int(taken[-1])]
    return (opinions[-1:] if network.spec.architecture.prediction == "last-step" else opinions)[None]


def so_far(network: Network, opinions: Tensor) -> Tensor:
    """From [passes, T, B, classes], the logits after each step, [T, B, classes]."""
    return torch.stack([network.combine_opinions(opinions[:, :end]) for end in range(1, opinions.shape[1] + 1)])


def exit_curve(
    network: Network, logits: Tensor, labels: np.ndarray, energy: dict[str, Any] | None, once: float
) -> list[dict[str, Any]]:
    """What each threshold would give, from `so_far`. Each step costs the same, but for what is paid `once`."""
    confidence = sureness(network, logits).numpy()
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
