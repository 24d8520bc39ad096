"""Images in [−1, 1] become the input of each time step.

poisson            a spike of the pixel's sign, with probability |x|/2
poisson-unsigned   a spike with probability (x + 1)/2, the pixel's intensity
direct             the image itself, as a current
"""

import numpy as np
import torch
from torch import Tensor

from fedspike.common.seeds import derive_seed


def poisson(images: Tensor, draws: Tensor, signed: bool) -> Tensor:
    """images [B, C, H, W] and uniform draws [T, B, C, H, W] give spikes [T, B, C, H, W]."""
    if signed:
        return (draws < images.abs() / 2) * images.sign()
    return (draws < (images + 1) / 2).to(images.dtype)


def keyed_draws(images: Tensor, steps: int, seed: int) -> Tensor:
    """Uniform draws that depend on the seed and each image's own content, not on its batch or device.

    The key is the nearest 8-bit image, so two ways of scaling the same pixels give the same draws.
    """
    levels = ((images.detach().cpu().float() + 1) * 127.5).round().to(torch.int16).numpy()
    draws = np.empty((steps, *images.shape), np.float32)
    for index, image in enumerate(levels):
        rng = np.random.default_rng(derive_seed(seed, "input", content=image.astype("<i2").tobytes()))
        draws[:, index] = rng.random((steps, *image.shape), np.float32)
    return torch.from_numpy(draws).to(images.device)
