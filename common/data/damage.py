"""Leaving out a few damaged files, for a device that nobody watches. It is the same for every kind of file."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from fedspike.common.errors import DamagedFileError, InputError

Read = TypeVar("Read")

MOST_DAMAGED = 0.05  # of the files
MOST_NAMED = 20


class TooDamagedError(InputError):
    """More files are damaged than may be left out."""


@dataclass
class Damage:
    """It outlasts one reading, so that a damaged file is tried again only once it has changed."""

    most: float = MOST_DAMAGED
    found: dict[object, tuple[object, str]] = field(default_factory=dict)  # by file: its stamp, and what is wrong

    def around(self, files: Iterable[object], read: Callable[[], Read], try_one: Callable[..., object]) -> Read:
        """`read` must leave out the files in `found`. Only if it meets another damaged one is each file tried alone."""
        listed = list(files)
        self.found = {file: known for file in listed if (known := self.found.get(file)) and known[0] == stamp(file)}
        self._refuse_too_many(len(listed))
        try:
            return read()
        except DamagedFileError:
            for file in listed:
                self._try(file, try_one)
        self._refuse_too_many(len(listed))
        return read()

    @property
    def has_changed(self) -> bool:
        """Whether one of the damaged files was replaced or removed."""
        return any(known[0] != stamp(file) for file, known in self.found.items())

    def report(self) -> list[str]:
        if not self.found:
            return []
        reasons = [reason for _, reason in self.found.values()]
        more = [f"And {len(reasons) - MOST_NAMED:,} more."] if len(reasons) > MOST_NAMED else []
        return [f"Skipped {len(reasons):,} damaged file{'s' * (len(reasons) > 1)}:", *reasons[:MOST_NAMED], *more]

    def _try(self, file: object, try_one: Callable[..., object]) -> None:
        before = stamp(file)
        try:
            try_one(file)
        except DamagedFileError as error:
            self.found[file] = before, str(error)
        except InputError:
            pass  # a matter of settings, which the reader raises if it holds among the other files too

    def _refuse_too_many(self, total: int) -> None:
        if len(self.found) > self.most * total or len(self.found) == total > 0:
            _, first = next(iter(self.found.values()))
            raise TooDamagedError(
                f"{len(self.found):,} of {total:,} files are damaged, which is more than may be skipped "
                f"({100 * self.most:g}%). The first: {first}"
            )


def stamp(file: object) -> tuple[int, int, int] | None:
    """Changes when the file does. None for one that is gone, or lies in a table's cell."""
    try:
        found = os.stat(file) if isinstance(file, str | Path) else None
    except OSError:
        return None
    return found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
