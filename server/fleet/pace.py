"""How long each device takes, by the server's own clock: from sending a round's task until the whole reply is in."""

import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from fedspike.common.config.schema import TrainConfig

RECENT = 5  # rounds. Their median forgets a slow first one, and follows a lasting change


def samples_shown(train: TrainConfig, held: int) -> int:
    """The full work of a round, for a client that holds so many."""
    return train.steps * min(held, train.batch_size) if train.steps else train.epochs * held


class Timed(NamedTuple):
    seconds: float
    samples: float  # of the full work
    share: float


@dataclass
class Pace:
    _recent: dict[int, deque[Timed]] = field(default_factory=dict)

    def record(self, client: int, seconds: float, samples: float, share: float = 1.0) -> None:
        self._recent.setdefault(client, deque(maxlen=RECENT)).append(Timed(seconds, samples, share))

    def per_sample(self, client: int, least: float = 0) -> float | None:
        """Seconds, as if its full work were at least `least` samples. None until the device has had a round."""
        recent = tuple(self._recent.get(client, ()))
        paces = [own.seconds / max(own.samples, least) / own.share for own in recent]
        return statistics.median_low(paces) if paces else None

    def of_all(self) -> dict[int, float]:
        """To size the work by. A round has fixed costs, which must not make a device with little work look slow."""
        usual = statistics.median_low([recent[-1].samples for recent in self._recent.values()] or [0])
        return {client: pace for client in self._recent if (pace := self.per_sample(client, usual))}

    def per_round(self, client: int) -> float | None:
        recent = tuple(self._recent.get(client, ()))
        return statistics.median_low(own.seconds for own in recent) if recent else None
