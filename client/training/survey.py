"""A client's part in settling: the mean and variance that one batch norm meets when the model predicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedspike.client.training.epochs import batches
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.hardware import Hardware
from fedspike.common.moments import Moments, pooled
from fedspike.common.seeds import generator
from fedspike.common.snn.engines.devices import choose_device
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.passes import Pass
from fedspike.common.tensors import ModelState
from fedspike.common.wire.requests import Survey
from fedspike.common.wire.update import Update


def survey(
    task: Survey, model: ModelState, shard: Samples, client: int, hardware: Hardware, check: Callable[[], None]
) -> Update:
    """Every norm is surveyed on the same images. The reply has no statistics if they are too few for a variance."""
    torch.set_num_threads(hardware.threads)
    device = choose_device(hardware.device)
    network = SavedModel(task.spec, model).network(hardware.engine).to(device)
    norm, used = network.get_submodule(task.norm), min(task.samples, len(shard))
    found = []
    for chosen in batches(len(shard), task.batch, generator(task.seed, "survey", client=client), used):
        check()
        if moments := _met(network, norm, normalise(shard.values[chosen]).to(device)):
            found.append((len(chosen), moments))
    return Update(client, {}, pooled(found).named(task.norm) if found else {}, len(shard), {})


@torch.no_grad()
def _met(network: Network, norm: Any, images: torch.Tensor) -> Moments | None:
    """Only this norm is in training mode, so any engine leaves the batch's statistics in its running average."""
    norm.train()
    for tensor in (norm.running_mean, norm.running_var, norm.num_batches_tracked):
        tensor.zero_()
    momentum = norm.momentum or 1  # torch's None is a plain mean
    network.hidden_in(Pass(network.spec, images))
    if not (share := 1 - (1 - momentum) ** int(norm.num_batches_tracked)):  # of the average that the batch has filled
        return None
    return Moments(
        *(np.divide(part.cpu().numpy(), share, dtype=float) for part in (norm.running_mean, norm.running_var))
    )
