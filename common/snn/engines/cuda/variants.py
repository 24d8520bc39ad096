"""Triton compiles a kernel anew for each kind of layer. Each kind must agree with plain PyTorch before it is used."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedspike.common.errors import RunError
from fedspike.common.snn.engines.first_use import disagreement, eighths
from fedspike.common.snn.engines.reference.layer import spiking_layer as reference
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.norms import BNTT, Norm, TimeNorm
from fedspike.common.snn.layers.synapses import Conv, Synapse

STEPS = 3

Layer = Callable[..., Tensor]


class Variant(NamedTuple):
    device: str
    channels: int  # 1, a multiple of 16 or neither, which Triton tells apart
    still: bool
    pool: bool
    to_zero: bool
    surrogate: Any
    learns_leak: bool
    shared: bool
    training: bool
    recording: bool
    mixed: bool


def checked(layer: Layer, x: Tensor, synapse: Synapse, norm: Norm, neuron: Neuron, pool: bool) -> Tensor:
    channels, device = norm.weight.shape[1], x.device.type
    variant = Variant(
        device=device,
        channels=1 if channels == 1 else 20 if channels % 16 else 16,
        still=len(x) == 1,
        pool=pool,
        to_zero=neuron.reset_to_zero,
        surrogate=neuron.surrogate,
        learns_leak=isinstance(neuron.leak, Tensor) and neuron.leak.requires_grad,
        shared=norm.shared,
        training=norm.training,
        recording=torch.is_grad_enabled(),
        mixed=torch.is_autocast_enabled(device),
    )
    if problem := problem_with(layer, variant):
        raise RunError(f"The Triton engine is wrong here for one kind of layer: {problem}. Set model.engine=reference.")
    return layer(x, synapse, norm, neuron, pool)


@functools.cache
def problem_with(layer: Layer, variant: Variant) -> str | None:
    with torch.inference_mode(False), torch.set_grad_enabled(variant.recording):
        return disagreement(lambda: _results(layer, variant), lambda: _results(reference, variant))


def _results(layer: Layer, kind: Variant) -> dict[str, Tensor]:
    drawn = functools.partial(eighths, torch.Generator().manual_seed(0), kind.device)
    synapse = Conv(3, kind.channels).to(kind.device)
    own = (TimeNorm if kind.shared else BNTT)(STEPS, kind.channels, 0.2).to(kind.device)
    synapse.weight.data, own.training = drawn(kind.channels, 3, 3, 3), kind.training
    leak = torch.tensor(0.9, device=kind.device, requires_grad=kind.learns_leak)
    with torch.autocast(kind.device, torch.bfloat16, enabled=kind.mixed):
        neuron = Neuron(leak, kind.to_zero, 1.0, kind.surrogate)
        x, norm = drawn(1 if kind.still else STEPS, 2, 3, 4, 4), own if layer is reference else own.view(STEPS)
        spikes = layer(x, synapse, norm, neuron, kind.pool).float()
    if kind.recording:
        with torch.autocast(kind.device, enabled=False):
            (spikes * drawn(*spikes.shape).abs()).sum().backward()
    learned = {"weights": synapse.weight, "leak": leak} | dict(own.named_parameters())
    gradients = {f"gradients of the {name}": value.grad for name, value in learned.items() if value.grad is not None}
    return {"spikes": spikes.detach(), "running means": own.running_mean} | gradients
