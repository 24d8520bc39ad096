"""Which code computes the spiking layers, and on which device. No choice here depends on a timing."""

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.snn import reference
from fedspike.common.snn.layers import BNTT, Conv, Dense, Spikes, dense
from fedspike.common.snn.neuron import Neuron
from fedspike.common.snn.trial import problem_with

ENGINES = ("auto", "reference")
FAST = {"cpu": ("fused", "fedspike.common.snn.fused.layer"), "cuda": ("triton", "fedspike.common.snn.gpu.layer")}


class Engine(NamedTuple):
    name: str
    spiking_layer: Callable[..., Spikes]
    why: str = ""  # set when `auto` had to fall back


def spiking_layer(
    x: Spikes,
    synapse: nn.Module,
    norm: BNTT,
    neuron: Neuron,
    pool: bool,
    engine: str = "auto",
    low_memory: bool = False,
) -> Spikes:
    """As `reference.spiking_layer`, on the fast engine if that covers this layer.

    It covers float32 `Conv` and `Dense` themselves: a subclass may compute something else.
    """
    empty = isinstance(x, Tensor) and not x.numel()
    if type(synapse) in (Conv, Dense) and norm.weight.dtype == torch.float32 and not empty:
        chosen = choose_engine(engine, norm.weight.device.type)
        if chosen.name == "fused":
            return chosen.spiking_layer(x, synapse, norm, neuron, pool, low_memory)
        if chosen.why:
            warnings.warn(f"fedspike computes in plain PyTorch, which is slower: {chosen.why}.", stacklevel=1)
        return chosen.spiking_layer(dense(x), synapse, norm, neuron, pool)
    return reference.spiking_layer(dense(x), synapse, norm, neuron, pool)


@functools.cache
def choose_engine(wanted: str, device_type: str) -> Engine:
    """Tries the fast engine once, which on a new machine compiles its kernels."""
    if wanted == "reference":
        return Engine("reference", reference.spiking_layer)
    if device_type not in FAST:
        return Engine("reference", reference.spiking_layer, f"there is no fast engine for {device_type}")
    name, module = FAST[device_type]
    try:
        layer: Any = importlib.import_module(module).spiking_layer
    except Exception as error:  # not only ImportError: a compiler's library may not load
        return Engine("reference", reference.spiking_layer, f"the {name} engine does not load: {error}")
    if problem := problem_with(layer, device_type, compare=device_type == "cuda"):
        return Engine("reference", reference.spiking_layer, f"the {name} engine is off, because {problem}")
    return Engine(name, layer)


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


def has_mixed_precision(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
