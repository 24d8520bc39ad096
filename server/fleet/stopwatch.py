"""Where a real round's time goes, for its line of metrics.jsonl."""

import statistics
from typing import Any

KEYS = ("waiting_seconds", "typical_train_seconds", "device_seconds")


class Stopwatch:
    def __init__(self) -> None:
        self._waited = 0.0
        self._took: dict[str, float] = {}
        self._trained: list[float] = []

    def begin(self, waited: float) -> None:
        """A try of the round, after so long a wait for devices. An earlier try that failed counts as waiting."""
        self._waited += waited + max(self._took.values(), default=0)
        self._took, self._trained = {}, []

    def add(self, name: str, seconds: float, trained: object) -> None:
        """A device has answered or was given up. `trained` is how much of that time it claims to have trained."""
        self._took[name] = round(seconds, 3)
        if isinstance(trained, float) and trained >= 0:
            self._trained.append(min(trained, seconds))

    def take(self) -> dict[str, Any]:
        """The finished round's times. The next round starts from nothing."""
        values = round(self._waited, 3), round(statistics.median_low(self._trained or [0.0]), 3), self._took
        self._waited, self._took, self._trained = 0.0, {}, []
        return dict(zip(KEYS, values, strict=True))
