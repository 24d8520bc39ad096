"""What a run reports as it goes. The command line draws these; nothing below it prints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Started:
    """From here on there is a run folder that can be resumed."""

    folder: Path
    rounds_done: int
    rounds: int


@dataclass(frozen=True)
class Replied:
    """How much of the current round's cohort has answered."""

    clients: int
    of: int


@dataclass(frozen=True)
class RoundFinished:
    record: dict[str, Any]  # its line of metrics.jsonl


@dataclass(frozen=True)
class Devices:
    """What each device of a real federation is doing, by name."""

    statuses: dict[str, str]


Event = Note | Devices | Started | Replied | RoundFinished
Observer = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The observer of a caller who does not watch."""
