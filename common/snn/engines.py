"""Which code computes the spiking layers, and on which device. No choice here depends on a timing."""

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.snn import mixed, reference, sequence
from fedspike.common.snn.carry import Carry, carried
from fedspike.common.snn.gpu.variants import checked
from fedspike.common.snn.layers import (
    BNTT,
    Conv,
    Dense,
    Norm,
    NormView,
    Spikes,
    Synapse,
    Temporal,
    Thinned,
    TimeNorm,
    dense,
)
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
    """As `reference.spiking_layer`, on the fast engine if that covers this layer."""
    if carry := carried.get():
        return _one_step(x, synapse, norm, neuron, pool, engine, carry)
    if has_kernels(neuron.burst, norm.weight.device) and (fast := fast_layer(x, synapse, engine, low_memory)):
        return fast(NormView.of(norm, norm.steps, neuron.threshold), neuron, pool)
    return reference.spiking_layer(dense(x), synapse, norm, neuron, pool)


def _one_step(x: Spikes, synapse: Any, norm: BNTT, neuron: Neuron, pool: bool, engine: str, carry: Carry) -> Spikes:
    """Past its last step, a norm through time stays at that."""
    fast = _is_fused(synapse, engine) and type(synapse) is Conv
    view = NormView.of(norm, len(norm.weight), neuron.threshold if fast else 1)
    row = carry.step.clamp(max=len(norm.weight) - 1).reshape(1)
    tables = {name: getattr(view, name) for name in ("weight", "bias", "running_mean", "running_var")}
    view = replace(view, **{name: own.index_select(0, row) for name, own in tables.items() if own is not None})
    if fast:
        return choose_engine(engine, "cpu").spiking_layer(x, synapse, view, neuron, pool, carry=carry)
    return reference.one_step(dense(x), synapse, view, neuron, pool, carry)


def sequence_layer(
    x: Tensor, synapse: Temporal, norm: TimeNorm, neuron: Neuron, loop: sequence.Recurrence | None, engine: str
) -> Tensor:
    """As `sequence.sequence_layer`. Only the CPU has a fast engine for it, and not for single steps or bursts."""
    single = (carry := carried.get()) and not carry.stretch
    if single or neuron.burst > 1 or not x.numel() or not _is_fused(synapse, engine):
        return sequence.sequence_layer(x, synapse, norm, neuron, loop)
    from fedspike.common.snn.fused import sequence as fused

    with torch.autocast("cpu", enabled=False):
        return fused.sequence_layer(x, synapse, NormView.of(norm, 1, neuron.threshold), neuron, loop, carry)


def has_kernels(burst: int, device: torch.device) -> bool:
    """Triton's know no bursts."""
    return burst == 1 or device.type == "cpu"


def _is_fused(synapse: Synapse, engine: str) -> bool:
    weight = synapse.weight
    return weight.dtype == torch.float32 and weight.is_cpu and choose_engine(engine, "cpu").name == "fused"


def fast_layer(
    x: Spikes, synapse: nn.Module, engine: str, low_memory: bool
) -> Callable[[Norm, Neuron, bool], Spikes] | None:
    """The fast engines cover our own float32 synapses themselves: a subclass may compute something else."""
    if type(synapse) not in (Conv, Dense, Thinned) or (isinstance(x, Tensor) and not x.numel()):
        return None
    own = cast(Synapse, synapse)
    if own.weight.dtype != torch.float32:
        return None
    chosen = choose_engine(engine, own.weight.device.type)
    if chosen.why:
        warnings.warn(f"fedspike computes in plain PyTorch, which is slower: {chosen.why}.", stacklevel=1)
    if chosen.name == "fused":
        return functools.partial(chosen.spiking_layer, x, synapse, low_memory=low_memory)
    if chosen.name == "reference":
        return None
    return functools.partial(checked, cast(Callable[..., Tensor], chosen.spiking_layer), dense(x), own)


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
    device = choose_device(config.runtime.device)
    if config.model.engine == "auto" and not has_kernels(config.model.burst, device):
        return Engine("reference", reference.spiking_layer, f"there is no fast engine for bursts on {device.type}")
    return choose_engine(config.model.engine, device.type)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and (not torch.cuda.is_available() or gpu_problem())):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("runtime.device is cuda, but torch finds no CUDA device here. Set it to auto or cpu.")
    if problem := gpu_problem():
        raise InputError(f"runtime.device is cuda, but {problem}. Install a build for it, or set runtime.device=cpu.")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    return torch.device("cuda")


def gpu_problem() -> str | None:
    """torch reports a GPU as available even if it has no code for it.

    Code for sm_XY runs on later GPUs of the same X, and PTX for compute_XY on any later one.
    """
    builds = re.findall(r"\b(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its targets otherwise
        return None
    major, minor = torch.cuda.get_device_capability()
    if any((int(x), int(y)) <= (major, minor) and (kind == "compute" or int(x) == major) for kind, x, y in builds):
        return None
    return f"torch {torch.__version__} has no code for this GPU, of compute capability {major}.{minor}"


def has_mixed_precision(device: torch.device) -> bool:
    return mixed.is_available() if device.type == "cpu" else torch.cuda.is_bf16_supported(including_emulation=False)
