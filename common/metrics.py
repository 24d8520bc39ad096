"""How good predictions are: accuracy, negative log-likelihood, Brier score and calibration error."""

import numpy as np
import torch
from torch import Tensor

from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.snn.vgg9 import VGG9

BATCH_ACTIVATIONS = 2**23


def evaluate(network: VGG9, samples: Samples) -> dict[str, float]:
    """The network must be in eval mode."""
    device = network.fc2.weight.device
    size = max(4, BATCH_ACTIVATIONS // network.spec.activations) * (1 if device.type == "cpu" else 16)
    with torch.no_grad():
        batches = (normalise(samples.images[start : start + size]) for start in range(0, len(samples), size))
        logits = torch.cat([network(batch.to(device)).cpu() for batch in batches])
    return scores(logits, samples.labels)


def scores(logits: Tensor, labels: np.ndarray, bins: int = 15) -> dict[str, float]:
    """Brier is a mean over classes, not a sum. ECE uses equal bins of confidence, the last closed at 1."""
    log_p = logits.double().log_softmax(1).numpy()
    p, rows = np.exp(log_p), np.arange(len(labels))
    confidence, right = p.max(1), p.argmax(1) == labels
    bin_of = np.minimum(np.nan_to_num(confidence) * bins, bins - 1).astype(np.int64)
    p[rows, labels] -= 1
    return {
        "accuracy": float(right.mean()),
        "nll": float(-log_p[rows, labels].mean()),
        "brier": float((p**2).mean()),
        "ece": float(np.abs(np.bincount(bin_of, confidence - right)).sum() / len(labels)),
    }
