"""A recording's own duration is cut into equal parts, so every event lands in exactly one frame."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fedspike.common.config.schema import MAX_STEPS
from fedspike.common.data.kinds.events.files import HDF5, Events, recordings_in
from fedspike.common.data.kinds.image.fitting import MAX_KEPT_SIDE
from fedspike.common.data.kinds.image.pixels import as_bytes
from fedspike.common.data.kinds.reader import LOOKED_AT, MAX_CHANNELS, File, Piece, Reader, a_few, as_ready, unreadable
from fedspike.common.data.request import Request
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal

CAMERA_FRAMES, COCHLEA_FRAMES = 6, 50
MAX_VALUES = 2**26  # of a sample
MOST_STRAYS = 0.25  # of a recording's events; with more, it is of another sensor


class EventFrames(Reader):
    advice = "Lower data.frames or data.image_size."
    signal: Signal

    @classmethod
    def holds_labels(cls, file: Path, request: Request) -> bool:
        return file.suffix.lower() in HDF5

    @classmethod
    def most_bytes(cls, file: Path) -> float:
        return math.inf if file.suffix.lower() in HDF5 else super().most_bytes(file)

    @classmethod
    def pictures(cls, samples: np.ndarray) -> np.ndarray:
        """Of a camera, the first frames' events, with each polarity in its own colour."""
        if samples.ndim != 5:
            return super().pictures(samples)
        shown = samples[:, : -(-samples.shape[1] // 3), [-1, 0, 0]].sum(1)
        return as_bytes(shown, (0, np.quantile(shown, 0.99) or 1))

    def plan(self, files: Sequence[File]) -> None:
        if model := self.request.model:
            self.signal = Signal(kind="events", sensor=model.signal.sensor if model.signal else None)
            self.shape = model.image_shape
            return
        config, each = self.config, LOOKED_AT // max(1, len(a_few(files)))
        seen = (own for file in a_few(files) for own in itertools.islice(recordings_in(file), each))
        first = next(seen, None)
        if isinstance(first, np.ndarray):
            if first.ndim not in (2, 4) or first.shape[1:] == (4,):
                raise InputError(
                    f"{files[0]} has shape {first.shape}. Events must be a structured array with the fields x, y, t "
                    "and p, or frames, [T, C, H, W] or [T, C]."
                )
            self.signal, self.shape = Signal(kind="events"), first.shape
        else:
            if first is None and not config.sensor:
                raise InputError("A server without data must be told the sensor's size. Set data.sensor.")
            height, width = config.sensor or _sensor_of(itertools.chain([first] if first else [], seen), files[0])
            self.signal, self.shape = Signal(kind="events", sensor=(height, width)), self._shape_for(height, width)
        if self.shape[0] > MAX_STEPS or math.prod(self.shape) > MAX_VALUES:
            raise InputError(
                f"A sample would have the shape {self.shape}, and the limits are {MAX_STEPS:,} frames and "
                f"{MAX_VALUES:,} values. {self.advice}"
            )

    def pieces(self, file: File) -> Iterator[Piece]:
        for number, found in enumerate(recordings_in(file)):
            if isinstance(found, np.ndarray):
                yield as_ready(found, self.shape, file)
            else:
                self.declared |= found.label is not None
                yield Piece(self._counted(found, file), found.label, found.owner, recording=str(number or ""))

    def _shape_for(self, height: int, width: int) -> tuple[int, ...]:
        """A large sensor's pixels are pooled in squares."""
        if height == 1:
            return self.config.frames or COCHLEA_FRAMES, width
        side = -(-max(height, width) // (self.config.image_size or MAX_KEPT_SIDE))
        return self.config.frames or CAMERA_FRAMES, 2, -(-height // side), -(-width // side)

    def _counted(self, events: Events, file: File) -> np.ndarray:
        if not (sensor := self.signal.sensor):
            raise InputError(f"{file} holds single events, where frames of {self.shape} are needed.")
        x, y, t = _places(events, file)
        inside = (x >= 0) & (x < sensor[1]) & (y >= 0) & (y < sensor[0])
        if (events.sensor or sensor) != sensor or (~inside).sum() > max(1, MOST_STRAYS * len(t)):
            raise InputError(f"{file} is not from a sensor of {sensor[0]}×{sensor[1]} (data.sensor).")
        strays = f"Dropped {{}} events that lie outside the sensor of {sensor[0]}×{sensor[1]}."
        self.remarks[strays] += len(t) - int(inside.sum())
        x, y, t = x[inside], y[inside], t[inside]
        t, frames = t - t.min(initial=np.inf), self.shape[0]
        frame = np.minimum(t * frames / (t.max(initial=0) or 1), frames - 1).astype(np.int64)
        index: tuple[np.ndarray, ...] = frame, x
        if len(self.shape) == 4:
            on = np.ones_like(x) if events.p is None else (events.p[inside] > 0).astype(np.int64)
            index = frame, on, y * self.shape[2] // sensor[0], x * self.shape[3] // sensor[1]
        counts = np.bincount(np.ravel_multi_index(index, self.shape), minlength=math.prod(self.shape))
        return counts.reshape(self.shape).astype(np.float32)


def _places(events: Events, file: object) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    y = np.zeros_like(events.x) if events.y is None else events.y
    if not len(events.t):
        raise unreadable(file, "it holds no events")
    if not all(np.isfinite(own).all() for own in (events.x, y, events.t)):
        raise unreadable(file, "an event's place or time is no number")
    return events.x.astype(np.int64), y.astype(np.int64), events.t.astype(np.float64)


def _sensor_of(recordings: Iterator[Events | np.ndarray], file: object) -> tuple[int, int]:
    """As a header says, or as far as events reach, less strays that lie twice as far out as nearly all the others."""
    used = np.zeros((2, MAX_CHANNELS + 1), np.int64)
    for events in (own for own in recordings if not isinstance(own, np.ndarray)):
        if events.sensor:
            return events.sensor
        for counts, places in zip(used, (events.y, events.x), strict=True):
            own = np.zeros(1) if places is None else np.nan_to_num(places).clip(0, MAX_CHANNELS)
            counts += np.bincount(own.astype(np.int64), minlength=len(counts))
    if not used.any(1).all():
        raise unreadable(file, "it holds no events")
    usual = [np.searchsorted(counts.cumsum(), 0.99 * counts.sum()) for counts in used]
    height, width = (int(np.flatnonzero(own[: 2 * most + 2])[-1]) + 1 for own, most in zip(used, usual, strict=True))
    if max(height, width) > MAX_CHANNELS:
        raise InputError(f"{file} is from a sensor of over {MAX_CHANNELS:,} pixels a side, which is the limit.")
    return height, width


READER = EventFrames
