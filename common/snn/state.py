"""Between a torch module and a ModelState. A tensor's role is what the module declares, and never its name."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fedspike.common.errors import InputError
from fedspike.common.tensors import ModelState, blank

TYPES = "float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"


def state_of(module: nn.Module, prefix: str = "") -> ModelState:
    return _by_role(module, prefix, lambda tensor: tensor.detach().cpu().numpy().copy())


def outline_of(module: nn.Module, prefix: str = "") -> ModelState:
    """Zeros of the same shapes and types, which take no memory."""
    return _by_role(module, prefix, lambda tensor: blank(tuple(tensor.shape), _type(tensor)))


def load_state(module: nn.Module, state: ModelState, prefix: str = "") -> None:
    arrays = state.arrays
    module.load_state_dict({name: torch.tensor(arrays[prefix + name]) for name in module.state_dict()})


def _by_role(module: nn.Module, prefix: str, convert: Callable[[Tensor], np.ndarray]) -> ModelState:
    found = ModelState({}, {})
    for name, tensor in module.state_dict(prefix=prefix, keep_vars=True).items():
        if not isinstance(tensor, Tensor) or _type(tensor) not in TYPES:
            raise InputError(f"The model's {name} cannot be federated. It must be a tensor of {', '.join(TYPES)}.")
        trained = isinstance(tensor, nn.Parameter) and tensor.requires_grad
        (found.weights if trained else found.statistics)[name] = convert(tensor)
    return found


def _type(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
