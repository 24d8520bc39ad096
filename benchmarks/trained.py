"""Trained weights for speed.py, and how often their neurons fire."""

import sys
from pathlib import Path

import numpy as np
import torch

from fedspike.client.training import Trainer
from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.data.fitting import fit_images
from fedspike.common.data.sources import load_dataset
from fedspike.common.events import ignore
from fedspike.common.hardware import Hardware
from fedspike.common.model_file import SavedModel, write_model
from fedspike.common.snn.engines import spiking_layer
from fedspike.common.snn.layers import dense
from fedspike.common.snn.spec import ModelSpec
from fedspike.server.rounds import make_task
from fedspike.server.starting import first_model

STEPS, BATCH = 1000, 8


def train(config: Config, spec: ModelSpec, path: Path) -> None:
    """Centralised, with the paper's optimiser at a rate that suits the small batch."""
    data, rng = load_dataset(config.data).train, np.random.default_rng(0)
    task = make_task(with_settings(config, {"train.lr": 0.03}), spec, 1)
    trainer, losses = Trainer(task, first_model(config, spec, ignore), data, 0, Hardware("cpu")), []
    for step in range(1, STEPS + 1):
        batch = data[rng.choice(len(data), BATCH)]
        images = fit_images(batch.images, spec.image_shape[0], spec.image_shape[1:])
        losses.append(trainer.step(Samples(images, batch.labels)).cross_entropy.item())
        if step % 100 == 0:
            print(f"{path}: step {step} of {STEPS}, cross-entropy {np.mean(losses[-100:]):.2f}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_model(path, SavedModel(spec, trainer.learner.export()))


@torch.no_grad()
def spike_rates(model: SavedModel, batch: Samples) -> list[float]:
    """Of each convolutional layer, in training."""
    network, rates = model.network().train(), []
    x = network._encode(normalise(batch.images[:BATCH]), torch.Generator().manual_seed(0))
    for number, conv in enumerate(network.layout.convs, start=1):
        layer = getattr(network, f"conv{number}"), getattr(network, f"bntt{number}")
        x = dense(spiking_layer(x, *layer, network.neuron, conv.pool))
        rates.append(x.mean().item())
    return rates
