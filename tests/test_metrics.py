import math

import numpy as np
import pytest
import torch

from fedspike.common.metrics import means, scores


def test_by_hand():
    found = scores(means(torch.tensor([[0.7, 0.3], [0.9, 0.1], [0.28, 0.72]]).log(), np.array([0, 1, 1])))
    assert found == pytest.approx(
        {
            "accuracy": 2 / 3,
            "nll": -math.log(0.7 * 0.1 * 0.72) / 3,
            "brier": (0.3**2 + 0.9**2 + 0.28**2) / 3,
            "ece": (2 * (1 - 0.71) + 0.9) / 3,  # 0.7 and 0.72 share a bin
        }
    )


def test_full_confidence_falls_in_the_last_bin():
    logits = torch.tensor([[math.log(0.92), math.log(0.08)], [0, -200]])
    assert scores(means(logits, np.array([0, 1]), bins=10))["ece"] == pytest.approx(0.46)
