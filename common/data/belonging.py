"""What holds for the owners and the windows of a source as a whole, whichever reader found them."""

from dataclasses import replace

import numpy as np

from fedspike.common.data.dataset import Samples
from fedspike.common.data.origins import Origins
from fedspike.common.data.request import Request


def with_usable_owners(samples: Samples, part: str, request: Request) -> Samples:
    """Owners count if most samples have one, or with data.hold_out=samples, if all have."""
    if samples.owners is None or not (lacking := int((samples.owners == "").sum())):
        return samples
    usable = 2 * lacking < len(samples) and request.config.hold_out == "groups"
    if part == "train" and lacking < len(samples):
        outcome = "Where owners are clients, they share those" if usable else "So no owners are used"
        request.note(f"{lacking:,} of {len(samples):,} samples have no owner. {outcome}.")
    return samples if usable else replace(samples, owners=None)


def as_windows(samples: Samples, stride: int | None) -> Samples:
    """Windows that come ready in an array may well follow each other, so they count as one recording."""
    origins, window = samples.origins or Origins(np.zeros(len(samples), np.int64)), samples.values.shape[1]
    return replace(samples, origins=replace(origins, overlap=(window - 1) // (stride or window)))
