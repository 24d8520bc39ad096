"""How long each device takes, by the server's own clock: from sending a round's task until the whole reply is in."""

import statistics
from collections import deque
from dataclasses import dataclass, field

RECENT = 5  # rounds. Their median forgets a slow first one, and follows a lasting change


@dataclass
class Pace:
    _recent: dict[int, deque[tuple[float, float]]] = field(default_factory=dict)

    def record(self, client: int, seconds: float, samples: float) -> None:
        self._recent.setdefault(client, deque(maxlen=RECENT)).append((seconds, samples))

    def per_sample(self, client: int) -> float | None:
        """Seconds. None until the device has had a round."""
        recent = tuple(self._recent.get(client, ()))
        return statistics.median_low(seconds / samples for seconds, samples in recent) if recent else None

    def of_all(self) -> dict[int, float]:
        return {client: pace for client in self._recent if (pace := self.per_sample(client))}

    def per_round(self, client: int) -> float | None:
        recent = tuple(self._recent.get(client, ()))
        return statistics.median_low(seconds for seconds, _ in recent) if recent else None
