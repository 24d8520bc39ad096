"""What the reader of each kind of signal offers."""

import importlib
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fedspike.common.data.request import Request
from fedspike.common.errors import DamagedFileError, InputError
from fedspike.common.snn.spec import Signal

MAX_BYTES = 2**30
MAX_CHANNELS = 4096
LOOKED_AT = 200  # files, to find a size that the config leaves open
LARGEST = 1e15  # so that its square is a finite float32


class Held(NamedTuple):
    """A recording that is no file of its own."""

    name: str
    load: Callable[[], Any]

    def __str__(self) -> str:
        return self.name


File = Path | Held


class Piece(NamedTuple):
    """A sample, with what its file says about it."""

    sample: np.ndarray
    label: str | None = None
    owner: str | None = None
    part: str | None = None
    recording: str | None = None  # which one within its file, where that holds several
    fold: str | None = None


class Reader:
    """Made from all the files, of which it may look at a few, it turns each into samples of one shape."""

    advice: ClassVar[str]  # how to make the samples smaller
    signal: Signal
    shape: tuple[int, ...]

    def __init__(self, files: Sequence[File], request: Request) -> None:
        self.request, self.config = request, request.config
        self.remarks = Counter[str]()  # sentences, each with a place for its count
        self.plan(files)

    def plan(self, files: Sequence[File]) -> None:
        raise NotImplementedError

    def pieces(self, file: File) -> Iterator[Piece]:
        raise NotImplementedError

    @classmethod
    def holds_labels(cls, file: Path, request: Request) -> bool:
        return False

    def said(self) -> list[str]:
        return [sentence.format(f"{count:,}") for sentence, count in self.remarks.items() if count]


def reader_of(kind: str) -> type[Reader]:
    return importlib.import_module(f"{__package__}.{kind}").READER


def a_few(files: Sequence[File]) -> list[File]:
    count = min(LOOKED_AT, len(files))
    return [files[index * len(files) // count] for index in range(count)]


def stamp(file: Path) -> tuple[int, ...]:
    """Changes when the file does. Refuses one that is too large, or is no file, before it is opened."""
    try:
        found = file.stat()
    except OSError as error:
        raise unreadable(file, error.strerror) from None
    if not stat.S_ISREG(found.st_mode):
        raise unreadable(file, "it is no plain file")
    if found.st_size > MAX_BYTES and file.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"{file} is over {MAX_BYTES >> 30} GiB, the limit for a recording. Cut it into several.")
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def unreadable(file: object, why: object) -> InputError:
    return DamagedFileError(f"{file} is not a readable recording ({str(why).rstrip('.')}). Replace or remove it.")


def array_in(file: File) -> np.ndarray:
    """Of an .npy file, or of one that is held."""
    try:
        return np.asarray(file.load() if isinstance(file, Held) else np.lib.format.open_memmap(file, "r"))
    except (OSError, ValueError, EOFError) as error:
        raise unreadable(file, error) from None


def as_numbers(values: np.ndarray, file: object) -> np.ndarray:
    if values.dtype.kind not in "buif" or not values.size:
        raise InputError(f"{file} is {values.dtype} of shape {values.shape}, but must hold numbers.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if len(gaps := np.argwhere(~(np.abs(values) <= LARGEST))):
        raise InputError(f"{file} has {values[tuple(gaps[0])]} at {gaps[0].tolist()}. Fill the gap, or leave it out.")
    return values
