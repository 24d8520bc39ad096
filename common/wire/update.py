"""What crosses between server and client in a round: a Task down, and an Update back."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedspike.common.config.schema import Count, LossConfig, NoiseConfig, NonNegative, Section, TrainConfig
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.stages.attackers import Attack
from fedspike.common.stages.privacy import Mechanism
from fedspike.common.tensors import Arrays

RATE = "spike_rate."  # how the name of a metric begins that holds a layer's rate


class Survey(Section):
    """Asks for the statistics that one batch norm meets, in place of training."""

    norm: Annotated[str, Field(max_length=1000)]  # the module's name
    samples: Count


class Task(Section):
    """Travels as JSON. It names no path, device or code: those are the client's own choice."""

    seed: int
    round: Count
    lr: NonNegative
    spec: ModelSpec
    loss: LossConfig
    train: TrainConfig
    noise: NoiseConfig
    share: Annotated[float, Field(gt=0, le=1)] = 1.0  # of its shard that an epoch covers
    privacy: Mechanism | None = None
    attack: Attack | None = None
    compression: Literal["int8", "int4"] | None = None
    survey: Survey | None = None

    @model_validator(mode="after")
    def _no_private_survey(self) -> Self:
        if self.survey and self.privacy:
            raise ValueError("no privacy noise covers a survey")
        return self


@dataclass(frozen=True)
class Update:
    client: int
    delta: Arrays  # weights: local − global
    statistics: Arrays  # running statistics: the local values themselves; in a private run, their changes
    samples: int
    metrics: dict[str, float]
    compressed: bytes = b""  # both kinds of tensor, whose own fields are then empty

    @property
    def nbytes(self) -> int:
        return len(self.compressed) + sum(array.nbytes for array in (self.delta | self.statistics).values())


@dataclass(frozen=True)
class Unreadable:
    """A reply that could not be decoded into an Update."""

    client: int
    reason: str


Reply = Update | Unreadable


def largest_first(reply: Reply) -> tuple[float, int]:
    """The order in which updates are summed, whatever order they arrive in. A simulation also trains in it."""
    samples = reply.samples if isinstance(reply, Update) and isinstance(reply.samples, int) else 0
    return -samples, reply.client
