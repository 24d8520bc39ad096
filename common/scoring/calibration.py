"""Whether confidence can be believed: the report's two curves, and temperature scaling (Guo et al. 2017)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # drawing a report needs no torch
    from torch import Tensor

BINS = 15
COVERAGE_STEPS = 20
TEMPERATURES = 0.05, 20.0


def bin_of(confidence: np.ndarray, bins: int) -> np.ndarray:
    """The bins are equal, and the last is closed at 1."""
    return np.minimum(np.nan_to_num(confidence) * bins, bins - 1).astype(np.int64)


def curves(logits: Tensor, labels: np.ndarray) -> dict[str, Any]:
    """`reliability` has the bins that are not empty. `coverage` has what is answered at or above each threshold."""
    p = logits.double().softmax(1).numpy()
    confidence, right = p.max(1), p.argmax(1) == labels
    bins = bin_of(confidence, BINS)
    reliability = []
    for index in np.unique(bins):
        own = bins == index
        sure, accuracy = confidence[own].mean().item(), right[own].mean().item()
        reliability.append({"confidence": sure, "accuracy": accuracy, "samples": int(own.sum())})
    shares = np.arange(COVERAGE_STEPS) / COVERAGE_STEPS
    thresholds = np.unique(np.quantile(confidence, shares, method="lower"))
    coverage = [
        {"threshold": threshold, "coverage": answered.mean().item(), "accuracy": right[answered].mean().item()}
        for threshold in thresholds.tolist()
        if (answered := confidence >= threshold).any()
    ]
    return {"reliability": reliability, "coverage": coverage}


def fit_temperature(logits: Tensor, labels: np.ndarray) -> float:
    """The divisor of the logits with the least NLL. The NLL is convex in its inverse, so its slope is bisected."""
    values = logits.double()
    of_labels = values.numpy()[np.arange(len(labels)), labels].sum()
    low, high = TEMPERATURES
    while high > low * (1 + 1e-6):
        middle = math.sqrt(low * high)
        too_sure = ((values / middle).softmax(1) * values).sum().item() > of_labels
        low, high = (middle, high) if too_sure else (low, middle)
    return math.sqrt(low * high)
