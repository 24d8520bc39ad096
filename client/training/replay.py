"""On a GPU, a training step waits for Python. So its kernels are recorded once as a CUDA graph, and then replayed.

A replay runs no Python. It is right only for a step whose Python neither reads a tensor's value nor keeps count.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fedspike.common import plugins
from fedspike.common.losses.learner import Loss
from fedspike.common.snn.layers.records import Layer
from fedspike.common.snn.models.description import description_of, records_of
from fedspike.common.wire.requests import Task

Step = Callable[[Tensor, Tensor], Loss]


def is_replayable(task: Task) -> bool:
    """A user's code and a method's hooks may do anything, and a warming norm reads its counter.

    A signal's mean comes from the CPU's memory at each step, which a graph cannot record. Only plain chains of
    layers have been shown to replay with the same bits.
    """
    is_plain = task.method.name == "fedavg" and not task.train.proximal and not plugins.is_own("loss", task.loss.name)
    spec, description = task.spec, description_of(task.spec.architecture.name)
    if not (is_plain and description) or spec.signal or plugins.is_own("surrogate", spec.surrogate.name):
        return False
    return all(
        isinstance(record, Layer) and record.neuron in ("lif", "relu", None) and record.norm != "warming"
        for record in records_of(description, spec)
    )


class Replay:
    """Batches of another size run as they are. So does the first of this size, which sets up the optimiser."""

    def __init__(self, batch_size: int, draws: torch.Generator) -> None:
        self._size, self._draws, self._warm = batch_size, draws, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Step, samples: Tensor, labels: Tensor) -> Loss:
        if len(labels) != self._size or not self._warm:
            self._warm |= len(labels) == self._size
            return step(samples, labels)
        if self._graph is None:
            self._graph, self._samples, self._labels = torch.cuda.CUDAGraph(), samples.clone(), labels.clone()
            self._graph.register_generator_state(self._draws)
            with torch.cuda.graph(self._graph):
                self._loss = step(self._samples, self._labels)
        self._samples.copy_(samples)
        self._labels.copy_(labels)
        self._graph.replay()
        return Loss(*(part.clone() for part in self._loss))
