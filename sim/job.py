"""What the command line asks for, and where it runs. Importing this loads neither torch nor Ray."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedspike.common.config.loading import read_overrides
from fedspike.common.config.schema import Config
from fedspike.common.events import Observer

if TYPE_CHECKING:
    from fedspike.common.data.dataset import Dataset
    from fedspike.server.round import OpenRun


@dataclass(frozen=True)
class NewRun:
    config: Config
    out: Path
    numbered: bool = False  # `out` is a stem, to which the first free number is added

    def open(self, observe: Observer) -> tuple[OpenRun, Dataset]:
        from fedspike.server.run.start_or_resume import start_run

        return start_run(self.config, self.out, observe, self.numbered)


@dataclass(frozen=True)
class Resume:
    folder: Path
    overrides: tuple[str, ...] = ()

    def open(self, observe: Observer) -> tuple[OpenRun, Dataset]:
        from fedspike.server.run.start_or_resume import resume_run

        return resume_run(self.folder, read_overrides(self.overrides), observe)


Job = NewRun | Resume


@dataclass(frozen=True)
class RayOptions:
    workers: int | None = None  # None: as many as the cores and memory hold
    address: str | None = None  # None: start Ray on this machine
