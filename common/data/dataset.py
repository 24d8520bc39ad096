"""Labelled images in memory, as bytes, and the scaling that every network expects."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Samples:
    images: np.ndarray  # uint8 [N, C, H, W]
    labels: np.ndarray  # int64 [N], indices into the dataset's classes
    owners: np.ndarray | None = None  # text [N], where the source says whose each image is

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Samples":
        owners = None if self.owners is None else self.owners[chosen]
        return Samples(self.images[chosen], self.labels[chosen], owners)

    def spread(self, count: int | None) -> "Samples":
        """At most so many, evenly spaced, since files are often sorted by class."""
        return self if count is None or count >= len(self) else self[np.arange(count) * len(self) // count]


@dataclass(frozen=True)
class Source:
    """What a reader found: some of "train", "validation" and "test"."""

    parts: dict[str, Samples]
    classes: tuple[str, ...]

    @property
    def for_testing(self) -> Samples:
        """The test set, or all of a source that has none."""
        return next(self.parts[part] for part in ("test", "validation", "train") if part in self.parts)


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples
    classes: tuple[str, ...]
    validation: Samples | None = None  # only where the source has one of its own
    skipped: tuple[str, ...] = ()  # what was left out, in sentences

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.train.images.shape
        return channels, height, width

    def fingerprint(self) -> str:
        """Changes with any pixel, label or class name, and not with where the files lie."""
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        for part in (self.train, self.test, self.validation):
            if part is not None:
                digest.update(json.dumps(part.images.shape).encode())
                digest.update(np.ascontiguousarray(part.images).reshape(-1).data)
                digest.update(part.labels.astype("<i8").tobytes())
        return digest.hexdigest()


def normalise(images: np.ndarray) -> Tensor:
    """Bytes to float32 in [−1, 1]."""
    return torch.from_numpy(images.astype(np.float32)) / 127.5 - 1
