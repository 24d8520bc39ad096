"""The arrays that cross beside a request: a Parcel down, and an Update back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn, Self

from fedspike.common.errors import RejectedError
from fedspike.common.tensors import Arrays, byte_count

RATE = "spike_rate."  # how the name of a metric begins that holds a layer's rate
PARTS = "delta", "statistics", "extras", "memory"  # an update's arrays. Each is a record of its message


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
    delta: Arrays  # weights: local − global; while it is sealed, what a codec has made of that
    statistics: Arrays  # running statistics: the local values themselves, unless a stage sends their changes
    samples: int
    metrics: dict[str, float]
    extras: Arrays = field(default_factory=dict)  # the method's
    memory: Arrays = field(default_factory=dict)  # for the client's next round. It never leaves a real device

    @property
    def nbytes(self) -> int:
        return sum(map(byte_count, (self.delta, self.statistics, self.extras)))

    def bare(self) -> "Update":
        """Without its arrays."""
        return Update(self.client, {}, {}, self.samples, self.metrics)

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
