"""Local training: from the global model and a shard to an update. Nothing is kept between rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.sgd import sgd

from fedspike.client.augment import augment
from fedspike.common import machine
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.learner import Learner, Loss, label_share_shift
from fedspike.common.seeds import derive_seed, generator
from fedspike.common.snn.engines import choose_device
from fedspike.common.tensors import ModelState
from fedspike.common.update import Task, Update


@dataclass(frozen=True)
class Hardware:
    """The client's own choices. A task never sets them."""

    device: str = "auto"
    engine: str = "auto"
    threads: int = 1

    @classmethod
    def of(cls, config: Config) -> "Hardware":
        return cls(config.runtime.device, config.model.engine, config.runtime.threads)


class Trainer:
    """One client's model and fresh optimiser for one round."""

    def __init__(self, task: Task, model: ModelState, shard: Samples, client: int, hardware: Hardware) -> None:
        machine.keep_freed_memory()
        torch.set_num_threads(hardware.threads)
        self.task, self.device = task, choose_device(hardware.device)
        self.learner = Learner(task.spec, task.loss, hardware.engine)
        self.learner.restore(model)
        self.learner.to(self.device).train()
        self.parameters: list[Tensor] = list(self.learner.parameters())
        self.momenta: list[Tensor | None] = [None] * len(self.parameters)
        self.augmenting = generator(task.seed, "augment", task.round, client)
        self.draws = torch.Generator(self.device).manual_seed(derive_seed(task.seed, "train", task.round, client))
        self.logit_shift = None
        if task.loss.label_shift:
            self.logit_shift = label_share_shift(torch.tensor(shard.labels), len(task.spec.classes)).to(self.device)

    def step(self, batch: Samples) -> Loss:
        train = self.task.train
        images = normalise(augment(batch.images, train.flip, train.max_shift, self.augmenting)).to(self.device)
        loss: Loss = self.learner(images, torch.tensor(batch.labels, device=self.device), self.draws, self.logit_shift)
        gradients = list(torch.autograd.grad(loss.total, self.parameters))
        # The functional form, because torch.optim.SGD imports the compiler: two seconds in each new process.
        with torch.no_grad():
            sgd(
                self.parameters,
                gradients,
                self.momenta,
                lr=self.task.lr,
                momentum=train.momentum,
                weight_decay=train.weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
        return Loss(loss.total.detach(), loss.cross_entropy.detach())


def batches(count: int, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch's shuffled indices. A single sample left over joins the batch before it."""
    return np.split(rng.permutation(count), range(size, count - 1, size))


def train_locally(
    task: Task, model: ModelState, shard: Samples, client: int, hardware: Hardware, check: Callable[[], None]
) -> Update:
    """`check` is called before each step, and may raise to stop."""
    trainer = Trainer(task, model, shard, client, hardware)
    shuffling = generator(task.seed, "shuffle", task.round, client)
    total = cross_entropy = 0.0
    for chosen in (c for _ in range(task.train.epochs) for c in batches(len(shard), task.train.batch_size, shuffling)):
        check()
        loss = trainer.step(shard[chosen])
        share = len(chosen) / (len(shard) * task.train.epochs)
        total += share * loss.total.item()
        cross_entropy += share * loss.cross_entropy.item()
        if not math.isfinite(total):
            break  # the server will drop this update, and say why
    local = trainer.learner.export()
    with np.errstate(all="ignore"):
        delta = {name: weight - model.weights[name] for name, weight in local.weights.items()}
    return Update(client, delta, local.statistics, len(shard), {"loss": total, "cross_entropy": cross_entropy})
