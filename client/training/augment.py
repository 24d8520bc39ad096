"""Random flips and shifts of training images."""

import numpy as np


def augment(images: np.ndarray, flip: bool, max_shift: int, rng: np.random.Generator) -> np.ndarray:
    """Mirror half of the images [B, C, H, W], and move each by up to max_shift pixels, repeating its edge."""
    if not flip and not max_shift:
        return images
    batch, channels, height, width = images.shape
    down, right = rng.integers(-max_shift, max_shift, (2, batch, 1), endpoint=True)
    rows = (np.arange(height) - down).clip(0, height - 1)
    columns = (np.arange(width) - right).clip(0, width - 1)
    if flip:
        columns = np.where(rng.random((batch, 1)) < 0.5, columns[:, ::-1], columns)
    return images[
        np.arange(batch)[:, None, None, None],
        np.arange(channels)[:, None, None],
        rows[:, None, :, None],
        columns[:, None, None, :],
    ]
