"""Which code computes the spiking layers, and on which device."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.snn import reference
from fedspike.common.snn.layers import BNTT, Conv, Dense
from fedspike.common.snn.neuron import Neuron

ENGINES = ("auto", "reference")


class Engine(NamedTuple):
    name: str
    spiking_layer: Callable[[Tensor, Conv | Dense, BNTT, Neuron, bool], Tensor]
    why: str = ""  # set when `auto` had to fall back


@functools.cache
def choose_engine(wanted: str, device_type: str, dtype: torch.dtype = torch.float32) -> Engine:
    if wanted == "reference":
        return Engine("reference", reference.spiking_layer)
    if device_type != "cpu" or dtype not in (torch.float32, torch.float64):
        return Engine("reference", reference.spiking_layer, "the fused engine is for float32 on a CPU")
    try:
        from fedspike.common.snn.fused import layer
    except ImportError as error:
        return Engine("reference", reference.spiking_layer, f"Numba does not load: {error}")
    return Engine("fused", layer.spiking_layer)


def engine_for(config: Config) -> Engine:
    """The engine that a run with this config uses on this machine."""
    if not config.model.spiking:
        return Engine("reference", reference.spiking_layer, "an ANN has no spiking layers")
    return choose_engine(config.model.engine, choose_device(config.runtime.device).type)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("runtime.device is cuda, but torch finds no CUDA device here. Set it to auto or cpu.")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    return torch.device("cuda")
