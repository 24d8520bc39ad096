"""Writing a file so that a crash or a full disk leaves the old version or the new, never a part."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from fedspike.common.errors import RunError

PARTIAL = ".partial"
LOCK_FILE = ".lock"


def write_atomically(path: Path, content: bytes, secret: bool = False) -> None:
    with replacing(path, secret) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, secret: bool = False, suffix: str = "") -> Iterator[BinaryIO]:
    """A secret is readable by its owner alone, from its first byte on. Writers that may race each need a `suffix`."""
    partial = path.with_name(path.name + suffix + PARTIAL)
    try:
        partial.unlink(missing_ok=True)
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600 if secret else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(what: object) -> Iterator[None]:
    """Turns the system's refusal into "Cannot write WHAT", with its reason."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {what}: {error.strerror}.") from None


def sync_folder(folder: Path) -> None:
    """So that a file that was replaced in it stays so after a power cut. Not every system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def locked(folder: Path) -> filelock.BaseFileLock:
    """A lock on the folder, which any thread may release and which ends with its process."""
    return filelock.FileLock(folder / LOCK_FILE, thread_local=False)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fedspike"
