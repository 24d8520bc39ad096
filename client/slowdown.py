"""Playing a slower device, for trials."""

import time
from dataclasses import dataclass


@dataclass
class Brake:
    factor: float = 1.0
    _since: float | None = None

    def start(self) -> None:
        self._since = time.monotonic()

    def apply(self) -> None:
        """Rest, so that the work since the last call has taken `factor` times as long."""
        if self._since is not None and self.factor > 1:
            time.sleep((self.factor - 1) * (time.monotonic() - self._since))
            self.start()

    def stop(self) -> None:
        self._since = None
