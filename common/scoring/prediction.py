"""Labels with their uncertainty. Each image is computed alone, so not even rounding depends on the others."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedspike.common.config.schema import PixelRules
from fedspike.common.data import images
from fedspike.common.data.dataset import normalise
from fedspike.common.data.fitting import fit_image
from fedspike.common.data.tree import images_below
from fedspike.common.errors import InputError, RunError, some
from fedspike.common.events import Note, Observer, ignore
from fedspike.common.formats.model_file import Paths
from fedspike.common.snn.ensemble import Model, members_of
from fedspike.common.snn.network import device_of, log_mean

Prediction = dict[str, Any]

UNSET = PixelRules()


def predict(
    model: Model, inputs: Paths | Tensor, threshold: float, observe: Observer = ignore, rules: PixelRules = UNSET
) -> Iterator[Prediction]:
    """Files are read by `rules` where those are set, and else as the model's training images were."""
    if not 0 <= threshold <= 1:
        raise InputError(f"The threshold is {threshold}, but it must be from 0 to 1, such as 0.8.")
    if model.training:
        raise InputError("The model is in training mode. Call its eval() first.")
    if isinstance(inputs, Tensor):
        if inputs.dim() not in (3, 4) or not (inputs.abs() <= 1.001).all():
            raise InputError("A tensor of images must be [B, C, H, W] or [C, H, W], with every value from -1 to 1.")
        for image in inputs[None] if inputs.dim() == 3 else inputs:
            yield {"file": None} | _judged(model, image[None], threshold)
        return
    channels, height, width = model.image_shape
    rules = rules.over(members_of(model)[0].spec.pixels)
    for path in image_files([inputs] if isinstance(inputs, str | os.PathLike) else inputs, rules, observe):
        pixels = fit_image(images.decode(path, rules), channels, (height, width))
        yield {"file": str(path)} | _judged(model, normalise(pixels[None]), threshold)


def image_files(names: Iterable[str | os.PathLike[str]], rules: PixelRules, observe: Observer) -> list[Path]:
    """All are checked to be images before the first is used."""
    files: list[Path] = []
    skipped: list[Path] = []
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"Images must be files, folders or one tensor, but one is a {type(name).__name__}.")
        path = Path(os.path.expanduser(name))
        try:
            found = list(images_below(path, skipped)) if os.path.isdir(path) else [path]
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not found:
            raise InputError(f"{path} holds no images.")
        files += found
    for path in files:
        images.stamp(path)
        images.header(path, rules)
    if skipped:
        observe(Note(f"Skipped {len(skipped):,} entries that are not images: {some(skipped, 3)}."))
    return files


@torch.no_grad()
def _judged(model: Model, image: Tensor, threshold: float) -> Prediction:
    """Disagreement is the mutual information between the label and the step (or pass, or member).

    Where the prediction is not the plain mean of their probabilities, it is the same share of its entropy.
    """
    members = members_of(model)
    opinions = [member.opinions_on(image.to(device_of(member))).double() for member in members]
    if not all(own.isfinite().all() for own in opinions):
        raise RunError("The model's prediction is not finite.")
    combined = [member.combine_opinions(own) for member, own in zip(members, opinions, strict=True)]
    p = log_mean(torch.stack(combined))[0].exp()
    votes = [own.flatten(0, 2).softmax(1) for own in opinions]
    of_mean = _entropy(torch.stack([own.mean(0) for own in votes]).mean(0))
    of_each = math.fsum(_entropy(own) for own in votes) / len(votes)
    confidence, guess = min(1.0, p.max().item()), model.classes[int(p.argmax())]
    return {
        "label": guess if confidence >= threshold else None,
        "confidence": confidence,
        "entropy": _entropy(p),
        "disagreement": _entropy(p) * max(0.0, 1 - of_each / of_mean) if of_mean else 0.0,
        "abstained": confidence < threshold,
        "best_guess": guess,
    }


def _entropy(p: Tensor) -> float:
    """In nats; of several rows, the mean."""
    return max(0.0, torch.special.entr(p).sum(-1).mean().item())
