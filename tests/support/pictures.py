"""Small datasets on disk, in which an image's grey level says which image it is."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedspike import load_config
from fedspike.common.data.sources import load_dataset

# Part, class and number. The number is also the grey level.
SAMPLES = [("train", ["cat", "dog"][n // 5 % 2], n) for n in range(100, 110)]
SAMPLES += [("test", "cat", 200), ("test", "dog", 201)]


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((4, 4), pixels, np.uint8) if isinstance(pixels, int) else pixels
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def lay_out(pattern, *parts):
    """`pattern` may hold {part}, {label}, {n} and {half}, which is 1 or 2 whatever the class."""
    for part, label, n in SAMPLES:
        if part in (parts or [part]):
            save(pattern.format(part=part, label=label, n=n, half=1 + n % 2), n)


def list_in(path, head, pattern, *parts):
    own = [sample for sample in SAMPLES if sample[0] in (parts or sample)]
    lines = [
        pattern.format(part=part, label=label, n=n, half=1 + n % 2, cat=int(label == "cat"), dog=int(label == "dog"))
        for part, label, n in own
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([head, *lines]) + "\n")


def load(source, *overrides, notes=None):
    config = load_config("quickstart", f"data.source={source}", *overrides)
    return load_dataset(config.data, (notes if notes is not None else []).append)


def found(data):
    """As SAMPLES."""
    return [
        (name, data.classes[label], int(image[0, 0, 0]))
        for name, part in (("train", data.train), ("test", data.test))
        for image, label in zip(part.values, part.labels, strict=True)
    ]


HELD_OUT = [sample for sample in SAMPLES[:10] if sample[2] % 5 < 4] + [("test", "cat", 104), ("test", "dog", 109)]
