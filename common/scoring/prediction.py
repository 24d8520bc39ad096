"""Labels with their uncertainty. Each sample is computed alone, so not even rounding depends on the others."""

import math
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.request import Request
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Observer, ignore
from fedspike.common.formats.model_file import Paths
from fedspike.common.scoring.early_exit import check_exit, until_sure
from fedspike.common.scoring.inputs import read
from fedspike.common.snn.network import Network, device_of, log_mean
from fedspike.common.snn.running.ensemble import Model, members_of
from fedspike.common.snn.spec import ModelSpec

Prediction = dict[str, Any]

UNSET = DataConfig()


def predict(
    model: Model,
    inputs: Paths | Tensor,
    threshold: float,
    observe: Observer = ignore,
    rules: DataConfig = UNSET,
    exit_above: float | None = None,
) -> Iterator[Prediction]:
    """Files are read by `rules` where those are set, and else as the model's training data was."""
    if not 0 <= threshold <= 1:
        raise InputError(f"The threshold is {threshold}, but it must be from 0 to 1, such as 0.8.")
    if exit_above is not None:
        check_exit(model, exit_above)
    if isinstance(inputs, Tensor):
        for sample in _batch(inputs, model.spec):
            yield {"file": None} | _judged(model, sample[None], threshold, exit_above)
        return
    request = Request.for_model(rules, model.spec, observe)
    for path, samples in read([inputs] if isinstance(inputs, str | os.PathLike) else inputs, request):
        yield {"file": str(path)} | _judged(model, samples, threshold, exit_above)


def _batch(x: Tensor, spec: ModelSpec) -> Tensor:
    axes = len(spec.image_shape)
    if spec.signal and (x.dim() not in (axes, axes + 1) or not x.isfinite().all()):
        raise InputError(f"A tensor must be one sample of shape {list(spec.image_shape)} or a batch, all finite.")
    if not spec.signal and (x.dim() not in (3, 4) or not (x.abs() <= 1.001).all()):
        raise InputError("A tensor of images must be [B, C, H, W] or [C, H, W], with every value from -1 to 1.")
    return x[None] if x.dim() == axes else x


def _opinions(member: Network, sample: Tensor, exit_above: float | None) -> Tensor:
    """[passes, steps, 1, classes]"""
    sample = sample.to(device_of(member))
    return (member.opinions_on(sample) if exit_above is None else until_sure(member, sample, exit_above)).double()


@torch.no_grad()
def _judged(model: Model, samples: Tensor, threshold: float, exit_above: float | None) -> Prediction:
    """Disagreement is the mutual information between the label and the step (or pass, member, or window of a series).

    Where the prediction is not the plain mean of their probabilities, it is the same share of its entropy.
    """
    pairs = [(member, sample[None]) for member in members_of(model) for sample in samples]
    opinions = [_opinions(member, sample, exit_above) for member, sample in pairs]
    if not all(own.isfinite().all() for own in opinions):
        raise RunError("The model's prediction is not finite.")
    combined = [member.combine_opinions(own) for (member, _), own in zip(pairs, opinions, strict=True)]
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
        **({} if exit_above is None else {"steps": sum(own.shape[1] for own in opinions) / len(opinions)}),
    }


def _entropy(p: Tensor) -> float:
    """In nats; of several rows, the mean."""
    return max(0.0, torch.special.entr(p).sum(-1).mean().item())
