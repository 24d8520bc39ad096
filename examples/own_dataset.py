"""Images with a line across or down them, made on the spot.

fedspike run plugins=examples/own_dataset.py data.source=plugin:lines
"""

import numpy as np

from fedspike import plugin


@plugin.dataset("lines")
def lines() -> dict[str, np.ndarray]:
    rng, count = np.random.default_rng(0), 600
    images, labels = rng.integers(0, 100, (count, 12, 12), np.uint8), rng.choice(["across", "down"], count)
    for image, label in zip(images, labels, strict=True):
        (image if label == "across" else image.T)[rng.integers(12)] = 255
    return {"x_train": images[:500], "y_train": labels[:500], "x_test": images[500:], "y_test": labels[500:]}
