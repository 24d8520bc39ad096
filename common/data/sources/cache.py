"""Decoded samples, kept for the next run. Each source and shape has one entry, which holds until its stamp changes."""

import hashlib
import itertools
import json
import os
import shutil
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fedspike.common.data import disk
from fedspike.common.data.disk import OnDisk, Values
from fedspike.common.errors import InputError
from fedspike.common.formats.files import cache_folder, replacing


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


class Entry:
    def __init__(self, key: object, stamp: object) -> None:
        self._file, self._stamp = cache_folder() / "decoded" / f"{digest(key)}.npz", digest(stamp)
        self._rows = self._file.with_suffix(f".{self._stamp}.rows")

    def read(self) -> tuple[Values, Any] | None:
        """The samples, and the facts that were kept with them."""
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self._file) as stored:
            if stored["stamp"] == self._stamp:
                values, count, facts = stored["values"], int(stored["count"]), json.loads(stored["facts"].tobytes())
                if len(values) == count:
                    return values, facts
                if self._rows.stat().st_size == count * values.nbytes:
                    return OnDisk(self._rows, values.dtype, values.shape[1:], np.arange(count)), facts
        return None

    def gather(self, samples: Iterable[np.ndarray], at_least: int, advice: str) -> Values:
        """One array, or a file once they grow too many. They are alike in shape and type, and there is one or more."""
        first, held, most = next(rest := iter(samples)), bytearray(), disk.most_in_memory()
        if at_least * first.nbytes > most:
            self._check_room(at_least * first.nbytes, advice)
        for sample in itertools.chain([first], rest):
            held += sample.tobytes()
            if len(held) > most:
                count = self._spill(itertools.chain([held], (own.tobytes() for own in rest))) // first.nbytes
                return OnDisk(self._rows, first.dtype, first.shape, np.arange(count))
        return np.frombuffer(held, first.dtype).reshape(-1, *first.shape)

    def keep(self, values: Values, facts: object = None) -> None:
        """Of samples on disk, the first stands for their shape and type."""
        stored = np.asarray(values[:1]) if isinstance(values, OnDisk) else values
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        with suppress(OSError):  # the run does not need the cache
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._file, secret=True, suffix=f".{os.getpid()}") as file:
                np.savez(file, stamp=self._stamp, values=stored, count=len(values), facts=text)

    def _check_room(self, needed: int, advice: str) -> None:
        free = shutil.disk_usage(next(folder for folder in self._file.parents if folder.exists())).free
        if needed > free / 2:
            raise InputError(
                f"The samples take {needed / 2**30:,.1f} GiB, which fits neither in this machine's memory nor in half "
                f"of the {free / 2**30:,.1f} GiB that are free for {self._file.parent}. {advice}"
            )

    def _spill(self, blocks: Iterable[bytes | bytearray]) -> int:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            for outdated in set(self._file.parent.glob(f"{self._file.stem}.*.rows")) - {self._rows}:
                outdated.unlink(missing_ok=True)
            with replacing(self._rows, secret=True, suffix=f".{os.getpid()}") as file:
                return sum(map(file.write, blocks))
        except OSError as error:
            raise InputError(
                f"The data is too large for memory, and cannot be written to {self._file.parent}: {error.strerror}. "
                "XDG_CACHE_HOME chooses another place."
            ) from None
