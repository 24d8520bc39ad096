"""A run's records, a line each. An unfinished run's checkpoint holds only a bookmark in them, so it does not grow."""

import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fedspike.common.errors import InputError
from fedspike.server.run.results import FORMAT_VERSION, METRICS_FILE

JOURNAL_FILE = "history.jsonl"

Record = dict[str, Any]


class Bookmark(NamedTuple):
    size: int = 0  # in bytes
    crc32: int = 0

    def after(self, content: bytes) -> "Bookmark":
        return Bookmark(self.size + len(content), zlib.crc32(content, self.crc32))


def as_lines(records: Iterable[Record]) -> bytes:
    return b"".join(json.dumps(record | {"version": FORMAT_VERSION}).encode() + b"\n" for record in records)


def read_records(folder: Path, bookmark: Bookmark) -> tuple[Record, ...]:
    """metrics.jsonl has the same lines, so either file will do. Lines past the bookmark are of an unsaved round."""
    for name in (JOURNAL_FILE, METRICS_FILE):
        content = b""
        with suppress(OSError):
            content = (folder / name).read_bytes()[: bookmark.size]
        if Bookmark().after(content) == bookmark:
            records = map(json.loads, content.splitlines())
            return tuple({key: value for key, value in record.items() if key != "version"} for record in records)
    raise InputError(
        f"The checkpoint in {folder} needs the {JOURNAL_FILE} or the {METRICS_FILE} that was written with it, and "
        f"both are missing or changed. Put one back, or start a new run from its model with model.init={folder}."
    )
