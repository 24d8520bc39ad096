"""What crosses between server and client in a round: a Task down, and an Update back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, NoReturn, Self

from pydantic import Field, model_validator

from fedspike.common.config.schema import (
    Count,
    LossConfig,
    MethodConfig,
    NoiseConfig,
    NonNegative,
    Section,
    TrainConfig,
)
from fedspike.common.errors import RejectedError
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
    method: MethodConfig = MethodConfig()
    survey: Survey | None = None
    score: bool = False  # asks for the accuracy of the client's own model on its held-out data, in place of training

    @model_validator(mode="after")
    def _no_private_measurement(self) -> Self:
        if self.privacy and (self.survey or self.score):
            raise ValueError("no privacy noise covers a survey or a score")
        return self


@dataclass(frozen=True)
class Parcel:
    """What one client gets for its method, beside the task and the model."""

    extras: Arrays = field(default_factory=dict)
    run: str = ""  # tells a device's memories of two runs apart; empty if the method remembers nothing
    since: int = 0  # the last round in which this client's update was accepted
    memory: Arrays = field(default_factory=dict)  # of that round. A real device reads it from its own disk


@dataclass(frozen=True)
class Update:
    client: int
    delta: Arrays  # weights: local − global
    statistics: Arrays  # running statistics: the local values themselves; in a private run, their changes
    samples: int
    metrics: dict[str, float]
    compressed: bytes = b""  # both kinds of tensor, whose own fields are then empty
    extras: Arrays = field(default_factory=dict)  # the method's
    memory: Arrays = field(default_factory=dict)  # for the client's next round. It never leaves a real device

    @property
    def nbytes(self) -> int:
        parts = self.delta, self.statistics, self.extras
        return len(self.compressed) + sum(array.nbytes for part in parts for array in part.values())

    def read(self) -> Self:
        return self


@dataclass(frozen=True)
class Unreadable:
    """A reply that could not be decoded into an Update."""

    client: int
    reason: str
    samples = nbytes = 0

    def read(self) -> NoReturn:
        raise RejectedError(self.reason)


Reply = Update | Unreadable


def largest_first(reply: Reply) -> tuple[float, int]:
    """The order in which updates are summed, whatever order they arrive in. A simulation also trains in it."""
    return -reply.samples, reply.client


def readable(replies: Iterable[Reply]) -> Iterator[Update]:
    for reply in replies:
        with suppress(RejectedError):
            yield reply.read()
