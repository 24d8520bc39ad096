"""Triton compiles a kernel anew for each kind of layer. Each kind must agree with plain PyTorch before it is used."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.errors import RunError
from fedspike.common.snn.engines.first_use import disagreement, eighths
from fedspike.common.snn.engines.reference import layer as reference
from fedspike.common.snn.engines.reference.synapses import currents_of
from fedspike.common.snn.layers.lif import Neuron, lif_step
from fedspike.common.snn.layers.norms import BNTT, EPS, Norm, NormView
from fedspike.common.snn.layers.synapses import Conv, Synapse

STEPS = 3

Layer = Callable[[Tensor, Synapse, Norm, Neuron, bool], Tensor]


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
        return disagreement(lambda: _results(layer, variant), lambda: _results(_plain, variant))


def _results(layer: Layer, kind: Variant) -> dict[str, Tensor]:
    drawn = functools.partial(eighths, torch.Generator().manual_seed(0), kind.device)
    synapse, own = Conv(3, kind.channels).to(kind.device), BNTT(STEPS, kind.channels, 0.2).to(kind.device)
    synapse.weight.data, own.training = drawn(kind.channels, 3, 3, 3), kind.training
    statistics = own.running_mean[:1], own.running_var[:1], own.num_batches_tracked
    tables = (table[:1].expand(STEPS, -1) for table in own.parameters())
    norm = NormView(next(tables), next(tables), *statistics, kind.training) if kind.shared else own
    leak = torch.tensor(0.9, device=kind.device, requires_grad=kind.learns_leak)
    with torch.autocast(kind.device, torch.bfloat16, enabled=kind.mixed):
        neuron = Neuron(leak, kind.to_zero, 1.0, kind.surrogate)
        spikes = layer(drawn(1 if kind.still else STEPS, 2, 3, 4, 4), synapse, norm, neuron, kind.pool).float()
    if kind.recording:
        with torch.autocast(kind.device, enabled=False):
            (spikes * drawn(*spikes.shape).abs()).sum().backward()
    learned = {"weights": synapse.weight, "leak": leak} | dict(own.named_parameters())
    gradients = {f"gradients of the {name}": value.grad for name, value in learned.items() if value.grad is not None}
    return {"spikes": spikes.detach(), "running means": own.running_mean} | gradients


def _plain(x: Tensor, synapse: Synapse, norm: Norm, neuron: Neuron, pool: bool) -> Tensor:
    if isinstance(norm, BNTT):
        return reference.spiking_layer(x, synapse, norm, neuron, pool)
    currents = currents_of(x, synapse).float()
    tables = norm.running_mean[0], norm.running_var[0], norm.weight[0], None if norm.bias is None else norm.bias[0]
    currents = F.batch_norm(currents.flatten(0, 1), *tables, norm.training, norm.momentum, EPS).view_as(currents)
    v, outputs = currents.new_zeros(()), []
    for step in range(STEPS):
        spikes, v = lif_step(currents[step % len(currents)], v, neuron)
        outputs.append(F.avg_pool2d(spikes, 2) if pool else spikes)
    return torch.stack(outputs)
