"""A plug-in's dataset of (recording, label) pairs, such as tonic's."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common.data.dataset import Source
from fedspike.common.data.kinds.reader import Held, Item, Listing
from fedspike.common.data.names import PARTS
from fedspike.common.data.request import Request
from fedspike.common.data.sources.decoding import decode
from fedspike.common.data.tables.columns import clean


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
            load = functools.partial(lambda pairs, row: pairs[row][0], dataset, row)
            items.append(Item(Held(f"{name}[{row}] of {origin}", load), clean(str(label))))
        if (size := getattr(dataset, "sensor_size", None)) and not request.config.sensor:  # tonic's: width first
            request = replace(request, config=request.config.model_copy(update={"sensor": (size[1], size[0])}))
    return replace(decode(origin, listing, request, request.kind.reader), declared=bool(names))
