"""What the server knows of a device, also once it has left."""

import time
from dataclasses import dataclass

LONGEST_TEXT = 500


@dataclass
class Page:
    verdict: str | None = None  # "refused" or "failing", until it is accepted again
    version: str | None = None
    samples: int | None = None
    heard: float | None = None  # times are by the wall clock
    problem: str | None = None
    problem_at: float | None = None

    def note(self, problem: str) -> None:
        self.problem, self.problem_at = one_line(problem), time.time()


def one_line(text: object, most: int = LONGEST_TEXT) -> str:
    return " ".join(str(text).split())[:most]
