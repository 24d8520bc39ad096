"""A model's tensors as plain named arrays, the form in which they are sent, averaged and stored."""

import math
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from torch import nn

Arrays = dict[str, np.ndarray]

STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")


@dataclass(frozen=True)
class ModelState:
    weights: Arrays  # what gradients train
    statistics: Arrays  # batch norm's running statistics and counters

    @property
    def arrays(self) -> Arrays:
        return self.weights | self.statistics

    @classmethod
    def of(cls, arrays: Arrays) -> "ModelState":
        statistics = {name: array for name, array in arrays.items() if name.endswith(STATISTICS)}
        return cls({name: array for name, array in arrays.items() if name not in statistics}, statistics)


def pack(arrays: Arrays, metadata: dict[str, str] | None = None) -> bytes:
    """As safetensors. On the wire this is one Flower array, since each of those costs two HTTP requests."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def unpack(content: bytes) -> Arrays:
    """Checks the sizes in the header against the content before it allocates."""
    return dict(sorted(safetensors.numpy.load(content).items()))


def norm(arrays: Arrays) -> float:
    """The Euclidean length of all as one vector."""
    return math.sqrt(sum(np.square(array, dtype=np.float64).sum() for _, array in sorted(arrays.items())))


def state_of(module: nn.Module, prefix: str = "") -> ModelState:
    return ModelState.of({prefix + name: value.cpu().numpy().copy() for name, value in module.state_dict().items()})


def load_state(module: nn.Module, state: ModelState, prefix: str = "") -> None:
    arrays = state.arrays
    module.load_state_dict({name: torch.tensor(arrays[prefix + name]) for name in module.state_dict()})


def mismatch(found: Arrays, expected: Arrays) -> str | None:
    """The first way in which `found` is not a finite set of the same tensors as `expected`."""
    if missing := expected.keys() - found.keys():
        return f"{min(missing)} is missing"
    if extra := found.keys() - expected.keys():
        return f"{min(extra)[:80]!r} is not a tensor of this model"
    for name, model in expected.items():
        array = found[name]
        if array.shape != model.shape:
            return f"{name} has shape {array.shape}, not {model.shape}"
        if array.dtype != model.dtype:
            return f"{name} is {array.dtype}, not {model.dtype}"
        if not np.isfinite(array).all():
            return f"{name} holds NaN or infinite values"
    return None
