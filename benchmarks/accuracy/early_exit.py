"""What an early exit saves: python -m benchmarks.accuracy.early_exit NAME RUN

The run must have data.validation. The threshold is the lowest that loses at most a quarter of a point there.
"""

import sys
import time

import torch

import fedspike
from benchmarks.stored import append
from fedspike.common.data.census import as_a_run_has_it
from fedspike.common.events import ignore
from fedspike.common.scoring.early_exit import THRESHOLDS
from fedspike.common.scoring.metrics import evaluate_exiting
from fedspike.server.run.models import open_models

if __name__ == "__main__":
    torch.set_num_threads(1)
    model, data = open_models(sys.argv[2]), as_a_run_has_it(fedspike.load_run(sys.argv[2]).config, ignore)
    assert data.validation is not None
    least = evaluate_exiting(model, data.validation, None)["accuracy"] - 0.0025
    above = next(own for own in THRESHOLDS if evaluate_exiting(model, data.validation, own)["accuracy"] >= least)
    scores, seconds = {}, {None: 0.0, above: 0.0}
    for threshold in [*seconds] * 3:
        began = time.thread_time()
        scores[threshold] = evaluate_exiting(model, data.test, threshold)
        seconds[threshold] += time.thread_time() - began
    row = {
        "model": sys.argv[1],
        "timesteps": model.spec.architecture.steps,
        "above": above,
        "mean_steps": f"{scores[above]['mean_steps']:.2f}",
        "accuracy": f"{100 * scores[above]['accuracy']:.1f}",
        "whole": f"{100 * scores[None]['accuracy']:.1f}",
        "saved": f"{100 * (1 - seconds[above] / seconds[None]):.0f}",
    }
    append("early-exit", [row])
