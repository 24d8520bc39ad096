import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss

from fedspike.common.scoring.calibration import curves, fit_temperature
from fedspike.common.scoring.metrics import means, scores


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


@given(st.integers(0, 999), st.integers(1, 300), st.integers(2, 12), st.sampled_from([0.3, 1, 3]))
def test_against_scikit_learn(seed, count, classes, sharpness):
    rng = np.random.default_rng(seed)
    logits, labels = torch.tensor(sharpness * rng.normal(size=(count, classes))), rng.integers(classes, size=count)
    p, names = logits.softmax(1).numpy(), list(range(classes))
    accuracy, confidence = calibration_curve(p.argmax(1) == labels, p.max(1), n_bins=15)
    sizes = np.histogram(p.max(1), 15, (0, 1))[0]
    assert scores(means(logits, labels)) == pytest.approx(
        {
            "accuracy": accuracy_score(labels, p.argmax(1)),
            "nll": log_loss(labels, p, labels=names),
            "brier": brier_score_loss(labels, p, labels=names, scale_by_half=False) / classes,
            "ece": np.average(abs(accuracy - confidence), weights=sizes[sizes > 0]),
        }
    )
    drawn = curves(logits, labels)["reliability"]
    assert [row["accuracy"] for row in drawn] == pytest.approx(accuracy)
    assert [row["confidence"] for row in drawn] == pytest.approx(confidence)


def test_coverage_is_what_a_threshold_answers():
    logits = torch.tensor([[0.6, 0.4], [0.7, 0.3], [0.7, 0.3], [0.9, 0.1], [0.9, 0.1]]).log()
    rows = curves(logits, np.array([1, 0, 1, 0, 0]))["coverage"]
    found = [value for row in rows for value in (row["threshold"], row["coverage"], row["accuracy"])]
    assert found == pytest.approx([0.6, 1, 0.6, 0.7, 0.8, 0.75, 0.9, 0.4, 1])


@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_the_temperature_undoes_a_scaling(factor):
    draws = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(8000, 5, generator=draws)
    labels = torch.multinomial(logits.softmax(1), 1, generator=draws).flatten().numpy()
    assert fit_temperature(factor * logits, labels) == pytest.approx(factor, rel=0.04)
