"""Signals that are given as arrays: in an .npz file, or by a plug-in, which may also give a tonic dataset."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.schema import MAX_STEPS
from fedspike.common.data import npz
from fedspike.common.data.columns import clean
from fedspike.common.data.dataset import Source
from fedspike.common.data.items import Item, Listing
from fedspike.common.data.names import PARTS
from fedspike.common.data.request import Request
from fedspike.common.data.signals.reader import Held
from fedspike.common.data.signals.recordings import read_recordings
from fedspike.common.errors import InputError
from fedspike.common.snn.spec import Signal


def from_arrays(arrays: Mapping[str, Any], origin: Path | str, request: Request) -> Source:
    """They have our names. Where an entry `signal` says how they were made, they are samples already."""
    made = signal_in(arrays, origin)
    found = {part: own for part, own in npz.SUFFIXES.items() if f"x_{own}" in arrays or f"y_{own}" in arrays}
    labelled = {part: npz.labelled(arrays, own, origin, request) for part, own in found.items()}
    if not (parts := npz.without_skipped(labelled, arrays.get("classes"), request)):
        raise InputError(f"{origin} has no samples but those of data.skip_classes.")
    classes, indices = npz.classes_of({part: own.labels for part, own in parts.items()}, arrays.get("classes"), origin)
    listing: Listing = {}
    for part, own in parts.items():
        name, owners = f"x_{found[part]}", [None] * len(own) if own.owners is None else own.owners.tolist()
        x = arrays[name]
        listing[part] = [
            Item(Held(f"{name}[{row}] in {origin}", functools.partial(x.__getitem__, row)), classes[label], owner)
            for row, label, owner in zip(np.asarray(own.values).tolist(), indices[part], owners, strict=True)
        ]
    kept = tuple(name for name in classes if name not in request.config.skip_classes)
    first = np.asarray(x[0])
    if not made and not (request.kind == "audio" and first.ndim == 2 and min(first.shape) > 2):
        if request.kind == "series" and first.ndim and len(first) > MAX_STEPS and not request.config.window:
            raise InputError(f"{name} in {origin} has over {MAX_STEPS:,} steps, the limit. Cut it with data.window.")
        return read_recordings(origin, listing, request, kept)
    plain = {"kind": "series" if first.ndim == 2 else "events", "window": len(first), "stride": None, "columns": ()}
    as_they_are = replace(request, config=request.config.model_copy(update=plain), model=None)
    return replace(read_recordings(origin, listing, as_they_are, kept), signal=made or Signal(kind="audio"))


def signal_in(arrays: Mapping[str, Any], origin: Path | str) -> Signal | None:
    try:
        return Signal.model_validate_json(str(arrays["signal"])) if "signal" in arrays else None
    except ValueError:
        raise InputError(f"signal in {origin} is not as fedspike writes it. Remove it, and set data.kind.") from None


def holds_pairs(returned: Any) -> bool:
    """A dataset of (recording, label), as tonic's and torch's are; or one for each split."""
    return not isinstance(returned, Mapping) or all(str(name).lower() in PARTS for name in returned)


def from_pairs(returned: Any, origin: str, request: Request) -> Source:
    listing: Listing = {}
    for name, dataset in (returned if isinstance(returned, Mapping) else {"train": returned}).items():
        listed, items = getattr(dataset, "classes", None), listing.setdefault(PARTS[name.lower()], [])
        names = [] if listed is None else [own.decode() if isinstance(own, bytes) else own for own in listed]
        for row in range(len(dataset)):
            label = np.asarray(dataset[row][1]).item()
            label = names[label] if isinstance(label, int) and 0 <= label < len(names) else label
            load = functools.partial(_recording, dataset, row)
            items.append(Item(Held(f"{name}[{row}] of {origin}", load), clean(str(label))))
        if (size := getattr(dataset, "sensor_size", None)) and not request.config.sensor:  # tonic's: width first
            request = replace(request, config=request.config.model_copy(update={"sensor": (size[1], size[0])}))
    return replace(read_recordings(origin, listing, request), declared=bool(names))


def _recording(dataset: Any, row: int) -> Any:
    return dataset[row][0]
