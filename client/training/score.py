"""A client's accuracy with its own model, on the data that it holds out."""

from collections.abc import Callable

import torch

from fedspike.common.data.dataset import Samples
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.hardware import Hardware
from fedspike.common.losses.learner import label_share_shift
from fedspike.common.scoring.metrics import means_on, scores
from fedspike.common.snn.engines.devices import choose_device
from fedspike.common.tensors import ModelState
from fedspike.common.wire.requests import Score
from fedspike.common.wire.update import Update


def score(
    task: Score,
    model: ModelState,
    shard: Samples,
    held: Samples,
    client: int,
    hardware: Hardware,
    check: Callable[[], None],
) -> Update:
    """A client that trains with the label-share shift also predicts with it: its weights have not learnt its skew."""
    torch.set_num_threads(hardware.threads)
    spec = task.spec
    if task.label_shift:
        spec = spec.shifted(label_share_shift(torch.tensor(shard.labels), len(spec.classes)))
    network = SavedModel(spec, model).network(hardware.engine).to(choose_device(hardware.device))
    metrics = {"accuracy": scores(means_on(network, held, check))["accuracy"]} if held else {}
    return Update(client, {}, {}, len(held), metrics)
