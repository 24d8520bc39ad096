"""Readings at a steady rate, cut into windows: [steps, channels]. No window crosses a break in its recording."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedspike.common.config.schema import MAX_STEPS
from fedspike.common.data.request import Request
from fedspike.common.data.signals import logs
from fedspike.common.data.signals.logs import Log
from fedspike.common.data.signals.reader import MAX_CHANNELS, File, Piece, Reader, a_few, array_in, as_numbers
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal

WINDOW = 128


class Series(Reader):
    advice = "Raise data.stride, or name fewer data.columns."

    @classmethod
    def holds_labels(cls, file: Path, request: Request) -> bool:
        return file.suffix.lower() != ".npy" and logs.has_labels(file, request.config)

    def plan(self, files: Sequence[File]) -> None:
        self.columns, self._first = self.config.columns, dict[File, Log]()
        channels, window = len(self.columns) or self.config.channels or len(self.config.mean), self.config.window
        if files and not (self.request.model and window):
            first = self._first[files[0]] = self._log(files[0])
            self.columns, channels = first.columns, first.values.shape[1]
            window = window or self._usual_window(first, files)
        if not (channels and window):
            raise InputError("A server without data needs data.window, and data.columns or data.channels.")
        if channels > MAX_CHANNELS:
            raise InputError(f"The series has {channels:,} channels, and the limit is {MAX_CHANNELS:,}.")
        self.signal, self.shape = Signal(kind="series", columns=self.columns), (window, channels)

    def pieces(self, file: File) -> Iterator[Piece]:
        log, (window, channels) = self._first.pop(file, None) or self._log(file), self.shape
        if log.values.shape[1] != channels:
            raise InputError(f"{file} has {log.values.shape[1]} channels, where {channels} are needed.")
        self.remarks["{} gaps in the time column break the recordings. No window crosses one."] += log.gaps
        self.remarks["{} recordings have times that cannot be read, so a gap there is not seen."] += log.unread_clock
        for run in log.runs:
            values = log.values[run.rows]
            if len(values) < window and len(log.runs) > 1:
                self.remarks[f"Skipped {{}} stretches that are shorter than a window of {window} rows."] += 1
                continue
            if len(values) < window:
                self.remarks[f"{{}} recordings are shorter than a window of {window} rows, and are repeated."] += 1
                values = np.pad(values, [(0, window - len(values)), (0, 0)], "symmetric")
            for start in range(0, len(values) - window + 1, self.config.stride or window):
                yield Piece(values[start : start + window], run.label, run.owner, run.part)

    def _log(self, file: File) -> Log:
        if isinstance(file, Path) and file.suffix.lower() != ".npy":
            return logs.read_log(file, self.columns, self.config)
        values = as_numbers(array_in(file), file)
        if values.ndim not in (1, 2):
            raise InputError(f"{file} has shape {values.shape}, but a series is [steps, channels].")
        return Log(values.reshape(len(values), -1), self.columns, [logs.Run(slice(0, len(values)))])

    def _usual_window(self, first: Log, files: Sequence[File]) -> int:
        """Short recordings of one length stay whole."""
        others = a_few(files)[1 : 1 + 2**18 // len(first.values)]
        lengths = [run.rows.stop - run.rows.start for log in (first, *map(self._log, others)) for run in log.runs]
        if len(set(lengths)) == 1 and lengths[0] <= MAX_STEPS:
            return lengths[0]
        return min(WINDOW, int(np.median(lengths)))


READER = Series
