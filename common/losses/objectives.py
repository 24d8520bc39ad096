"""The losses that `loss.name` chooses from. Each adds the bottleneck's β·KL, which is zero without one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from fedspike.common.config.parts import bound
from fedspike.common.config.schema import LossConfig
from fedspike.common.plugins import register

if TYPE_CHECKING:
    from torch import Tensor


class Outcome(NamedTuple):
    """Of a batch. The steps of `log_p` are those that the objective counts."""

    config: LossConfig
    logits: Tensor
    log_p: Tensor
    labels: Tensor
    targets: Tensor
    z: Tensor
    cross_entropy: Tensor
    penalty: Tensor


@dataclass(frozen=True)
class Objective:
    total: Callable[[Outcome], Tensor]
    each_step: bool = True  # else it gets the mean of the steps' logits, unless loss.per_step is set
    counted: int = 0  # the first step that counts
    Settings: type | None = None  # of a user's


def _cross_entropy(outcome: Outcome) -> Tensor:
    return outcome.cross_entropy + outcome.penalty


def _chosen_error(outcome: Outcome) -> Tensor:
    """The MSE is a mean over classes, so β is shared out alike."""
    if outcome.config.error == "ce":
        return _cross_entropy(outcome)
    return (outcome.log_p.exp() - outcome.targets).square().mean() + outcome.penalty / outcome.logits.shape[2]


def own_objective(function: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Objective:
    def total(outcome: Outcome) -> Tensor:
        return bound(function, "loss", outcome.config)(outcome.logits, outcome.labels, outcome.z) + outcome.penalty

    return Objective(total, Settings=getattr(function, "Settings", None))


register("loss", "ce")(Objective(_cross_entropy, each_step=False))
register("loss", "sdfil")(Objective(_cross_entropy, each_step=False))  # its name turns the bottleneck on
register("loss", "aot")(Objective(_chosen_error))
register("loss", "last-step")(Objective(_chosen_error, counted=-1))
