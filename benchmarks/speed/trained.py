"""Trained weights for step.py, and how often their neurons fire."""

import sys
from pathlib import Path

import numpy as np
import torch

from fedspike.client.training.trainer import Trainer
from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.data.kinds.image.fitting import fit_images
from fedspike.common.data.sources import load_dataset
from fedspike.common.events import ignore
from fedspike.common.formats.model_file import SavedModel, fitted, write_model
from fedspike.common.hardware import Hardware
from fedspike.common.snn.layers.norms import BNTT
from fedspike.common.snn.running import hooks
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.snn.state import state_of
from fedspike.common.tensors import Arrays
from fedspike.server.run.first_model import first_model
from fedspike.server.schedule.tasks import make_task

BATCH, THINNING = 16, 0.4
RECIPE = {"train.lr": 0.01, "train.momentum": 0.9, "train.weight_decay": 0.006, "model.init_gain": 1, "loss.beta": 0}
STAGES = (700, 5), (40, 1000)  # training steps, and the most time steps that they use


def train(config: Config, spec: ModelSpec, path: Path) -> None:
    """Centralised and short, and mostly with few time steps. Later time steps start as copies of the last.

    The strong weight decay thins out the spikes, as a long run's weaker one does.
    """
    data, rng, config = load_dataset(config.data).train, np.random.default_rng(0), with_settings(config, RECIPE)
    arrays: Arrays = {}
    for steps, most in STAGES:
        short = spec.architecture.model_copy(update={"timesteps": min(most, spec.architecture.steps)})
        task = make_task(config, spec.model_copy(update={"architecture": short}), 1)
        fresh = first_model(config, task.spec, ignore).arrays
        arrays = {name: _lengthened(arrays.get(name, array), array.shape) for name, array in fresh.items()}
        trainer, losses = Trainer(task, fitted(arrays, task.spec), data, 0, Hardware("cpu")), []
        for step in range(steps):
            trainer.task = task.model_copy(update={"lr": task.lr * min(1, (steps - step) / 200)})
            batch = data[rng.choice(len(data), BATCH)]
            images = fit_images(batch.values, spec.frame[0], spec.frame[1:])
            losses.append(trainer.step(Samples(images, batch.labels)).cross_entropy.item())
        arrays = trainer.learner.export().arrays
        print(f"{path}: cross-entropy {np.mean(losses[-40:]):.2f} after {steps} steps", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(path, SavedModel(spec, fitted(arrays, spec)))


def _lengthened(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array if array.shape == shape else array[np.minimum(np.arange(shape[0]), len(array) - 1)]


@torch.no_grad()
def thin_out(model: SavedModel, batch: Samples, path: Path) -> None:
    """A stand-in for a fully trained model, whose layers fire 9% of the time on average (the SDFIL paper's Table 8).

    It is this model with every γ scaled down, and its running statistics measured again. It serves for timing only.
    """
    network, generator = model.network().train(), torch.Generator().manual_seed(0)
    for norm in network.children():
        if isinstance(norm, BNTT):
            norm.weight.mul_(THINNING)
    for _ in range(30):
        network.hidden(normalise(batch.values[:8]), generator)
    write_model(path, SavedModel(model.spec, model.state.like(model.state.arrays | state_of(network).arrays)))


@torch.no_grad()
def spike_rates(model: SavedModel, batch: Samples) -> list[float]:
    """Of each convolutional layer, in training."""
    with hooks.spike_rates(network := model.network().train()) as rates:
        network.hidden(normalise(batch.values[:BATCH]), torch.Generator().manual_seed(0))
    return list(rates.values())[:-1]
