"""What a client measures without training: its own model's accuracy, and a batch norm's statistics for settling."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedspike.client.training.epochs import batches
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.hardware import Hardware
from fedspike.common.losses.learner import label_share_shift
from fedspike.common.moments import Moments, pooled
from fedspike.common.scoring.metrics import means_on, scores
from fedspike.common.seeds import generator
from fedspike.common.snn.engines.devices import choose_device
from fedspike.common.snn.network import Network, device_of
from fedspike.common.snn.running.passes import Pass
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import ModelState
from fedspike.common.wire.requests import Score, Survey
from fedspike.common.wire.update import Update

Check = Callable[[], None]  # called before each batch, and may raise to stop


def score(
    task: Score, model: ModelState, shard: Samples, held: Samples, client: int, hardware: Hardware, check: Check
) -> Update:
    """A client that trains with the label-share shift also predicts with it: its weights have not learnt its skew."""
    shift = label_share_shift(torch.tensor(shard.labels), len(task.spec.classes)) if task.label_shift else ()
    network = _network(task.spec.shifted(shift), model, hardware)
    metrics = {"accuracy": scores(means_on(network, held, check))["accuracy"]} if held else {}
    return Update(client, {}, {}, len(held), metrics)


def survey(task: Survey, model: ModelState, shard: Samples, client: int, hardware: Hardware, check: Check) -> Update:
    """Every norm is surveyed on the same samples. The reply has no statistics if they are too few for a variance."""
    network = _network(task.spec, model, hardware)
    norm, used = network.get_submodule(task.norm), min(task.samples, len(shard))
    found = []
    for chosen in batches(len(shard), task.batch, generator(task.seed, "survey", client=client), used):
        check()
        if moments := _met(network, norm, normalise(shard.values[chosen]).to(device_of(network))):
            found.append((len(chosen), moments))
    return Update(client, {}, pooled(found).named(task.norm) if found else {}, len(shard), {})


def _network(spec: ModelSpec, model: ModelState, hardware: Hardware) -> Network:
    torch.set_num_threads(hardware.threads)
    return SavedModel(spec, model).network(hardware.engine).to(choose_device(hardware.device))


@torch.no_grad()
def _met(network: Network, norm: Any, samples: torch.Tensor) -> Moments | None:
    """Only this norm is in training mode, so any engine leaves the batch's statistics in its running average."""
    norm.train()
    for tensor in (norm.running_mean, norm.running_var, norm.num_batches_tracked):
        tensor.zero_()
    momentum = norm.momentum or 1  # torch's None is a plain mean
    network.hidden_in(Pass(network.spec, samples))
    if not (share := 1 - (1 - momentum) ** int(norm.num_batches_tracked)):  # of the average that the batch has filled
        return None
    return Moments(
        *(np.divide(part.cpu().numpy(), share, dtype=float) for part in (norm.running_mean, norm.running_var))
    )
