"""The events in a file, however they were saved."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedspike.common.data.kinds.reader import File, Held, array_in, unreadable
from fedspike.common.data.tables.columns import clean
from fedspike.common.errors import InputError, needed

MAX_EVENTS = 50_000_000
HDF5 = ".h5", ".hdf5"
FIELDS = {
    "x": ("x", "unit", "units", "channel"),
    "y": ("y",),
    "t": ("t", "ts", "time", "times", "timestamp"),
    "p": ("p", "on", "pol", "polarity"),
}
OVERFLOW_ROW, OVERFLOW_MICROSECONDS = 240, 2**13  # N-MNIST's mark for a clock that has wrapped


class Events(NamedTuple):
    """A cochlea has no y and no polarity."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray | None = None
    p: np.ndarray | None = None
    sensor: tuple[int, int] | None = None  # height and width, where the file states them
    label: str | None = None
    owner: str | None = None


def recordings_in(file: File) -> Iterator[Events | np.ndarray]:
    """An array is frames that are ready."""
    if isinstance(file, Held) or file.suffix.lower() == ".npy":
        array = array_in(file)
        is_row = array.ndim == 3 and array.shape[1] == 1  # a cochlea's frames, with an axis for its one polarity
        yield _of_fields(array, file) if array.dtype.names else array[:, 0] if is_row else array
        return
    try:
        with file.open("rb") as content:
            start = content.read(32)
        if version := re.match(rb"#!AER-DAT(\d+)\.\d", start):
            yield _aedat(file, int(version[1]))
        elif file.suffix.lower() in HDF5:
            yield from _heidelberg(file)
        elif file.suffix.lower().startswith(".aedat"):
            raise unreadable(file, "it lacks the header of AEDAT 4")
        else:
            yield _orchard(file)
    except (OSError, RuntimeError) as error:
        raise unreadable(file, getattr(error, "strerror", None) or error) from None


def _check_count(count: int, file: object) -> None:
    if count > MAX_EVENTS:
        raise InputError(f"{file} has over {MAX_EVENTS:,} events, the limit for a recording. Cut it into several.")


def _of_fields(array: np.ndarray, file: object) -> Events:
    _check_count(array.size, file)
    names = {name.lower(): name for name in array.dtype.names or ()}
    found = {ours: array[names[own]].ravel() for ours, known in FIELDS.items() for own in known if own in names}
    if not {"x", "t"} <= found.keys() or any(own.dtype.kind not in "buif" for own in found.values()):
        raise InputError(f"{file} has the fields {', '.join(names)[:200]}, but events have x, y, t and p.")
    return Events(found["t"], found["x"], found.get("y"), found.get("p"))


def _orchard(file: Path) -> Events:
    """N-MNIST's five bytes an event: x, y, then a bit of polarity and 23 of microseconds."""
    size = file.stat().st_size
    _check_count(size // 5, file)
    if size % 5:
        raise unreadable(file, "its length is no whole number of N-MNIST's events of five bytes")
    x, y, high, middle, low = np.fromfile(file, np.uint8).reshape(-1, 5).T.astype(np.int32)
    real = y != OVERFLOW_ROW
    t = ((high & 127) << 16 | middle << 8 | low) + OVERFLOW_MICROSECONDS * np.cumsum(~real)
    return Events(t[real], x[real], y[real], high[real] >> 7)


def _aedat(file: Path, version: int) -> Events:
    if version != 4:
        raise InputError(
            f"{file} is AEDAT {version} by its header, and only AEDAT 4 can be read. Convert it to .npy, or let a "
            "plug-in return it as a tonic dataset."
        )
    decoder = needed("aedat", "signals").Decoder(str(file))
    streams = {number: own for number, own in decoder.id_to_stream().items() if own["type"] == "events"}
    if len(streams) != 1:
        raise InputError(f"{file} has {len(streams)} streams of events, but a recording is one camera's.")
    ((number, stream),), packets, count = streams.items(), [], 0
    for packet in (own["events"] for own in decoder if own["stream_id"] == number):
        packets.append(packet)
        _check_count(count := count + len(packet), file)
    if not packets:
        raise unreadable(file, "it holds no events")
    return _of_fields(np.concatenate(packets), file)._replace(sensor=(stream["height"], stream["width"]))


def _heidelberg(file: Path) -> Iterator[Events]:
    """SHD's layout: spikes/times, spikes/units and labels, and perhaps extra/speaker and extra/keys."""
    with needed("h5py", "signals").File(file, "r") as data:
        if missing := [name for name in ("spikes/times", "spikes/units", "labels") if name not in data]:
            raise InputError(f"{file} has no {missing[0]}. Of HDF5 files, only those laid out as SHD's can be read.")
        times, units, labels = data["spikes/times"], data["spikes/units"], _texts(data["labels"])
        speakers = _texts(data["extra/speaker"]) if "extra/speaker" in data else [""] * len(labels)
        keys = {str(number): key for number, key in enumerate(_texts(data.get("extra/keys", [])))}
        if len({len(times), len(units), len(labels), len(speakers)}) > 1:
            raise unreadable(file, "its times, units, labels and speakers differ in number")
        for number, (label, speaker) in enumerate(zip(labels, speakers, strict=True)):
            t, x = np.ravel(times[number]), np.ravel(units[number])
            if len(t) != len(x):
                raise unreadable(file, f"recording {number} has {len(t)} times for {len(x)} units")
            yield Events(t, x, label=keys.get(label, label), owner=speaker or None)


def _texts(stored: Any) -> list[str]:
    values = np.ravel(stored[:]).tolist()
    return [clean(own.decode(errors="replace") if isinstance(own, bytes) else str(own)) for own in values]
