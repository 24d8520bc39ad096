"""Writing a file so that a crash or a full disk leaves the old version or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes, secret: bool = False) -> None:
    with replacing(path, secret) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, secret: bool = False, suffix: str = "") -> Iterator[BinaryIO]:
    """A secret is readable by its owner alone, from its first byte on. Writers that may race each need a `suffix`."""
    partial = path.with_name(path.name + suffix + PARTIAL)
    try:
        partial.unlink(missing_ok=True)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if secret else 0o666), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fedspike"
