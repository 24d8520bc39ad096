"""fedspike's `conv1d` network with the neurons of other tools. Each convolves all steps at once, as ours does."""

import copy
from collections.abc import Callable
from typing import Any

import snntorch
import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.snn.layers.lif import Neuron, _Spike
from fedspike.common.snn.layers.norms import EPS, MOMENTUM
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.encoders import standardised

Neurons = Callable[[Tensor], Tensor]  # from currents to spikes, [T, B, C]
UNROLLED = 32  # steps in one compiled graph


class Peer(nn.Module):
    def __init__(self, ours: Network, neurons: Callable[[Neuron], Neurons]) -> None:
        super().__init__()
        layers: list[Any] = [ours.modules_of(layer) for layer in ours.hidden_records()]
        self.signal, self.last = ours.spec.signal, copy.deepcopy(ours.fc2)
        self.synapses = nn.ModuleList(copy.deepcopy(layer.synapse) for layer in layers)
        self.norms = nn.ModuleList(nn.BatchNorm1d(len(layer.synapse.weight), EPS, MOMENTUM) for layer in layers)
        for norm, layer in zip(self.norms, layers, strict=True):
            norm.load_state_dict({name: own.squeeze(0) for name, own in layer.norm.state_dict().items()})
        self.neurons = [neurons(ours.neuron) for _ in layers]

    def forward(self, x: Tensor) -> Tensor:
        x = standardised(x, self.signal).transpose(0, 1)
        for synapse, norm, neurons in zip(self.synapses, self.norms, self.neurons, strict=True):
            line = F.pad(x, (0, 0, 0, 0, synapse.reach, 0))  # type: ignore[arg-type]
            # Time as an image's height and the batch as its width, channels last: no copy before or after.
            image, weight = line[None].permute(0, 3, 1, 2), synapse.weight[..., None]  # type: ignore[index]
            currents = F.conv2d(image, weight, dilation=(synapse.dilation[0], 1))[0].permute(1, 2, 0)  # type: ignore[index, arg-type]
            x = neurons(norm(currents.flatten(0, 1).float()).unflatten(0, x.shape[:2]))
        return self.last(x.mean(0))


def of_snntorch(own: Neuron) -> Neurons:
    """It subtracts the reset a step later, undecayed: the same work, but not quite the same spikes."""
    leaky = snntorch.Leaky(own.leak, spike_grad=lambda excess: _Spike.apply(excess + 1, own))

    def fire(currents: Tensor) -> Tensor:
        v, outputs = leaky.reset_mem(), []
        for current in currents:
            spikes, v = leaky(current, v)
            outputs.append(spikes)
        return torch.stack(outputs)

    return fire


def of_spikingjelly(own: Neuron) -> Neurons:
    triangle = surrogate.PiecewiseQuadratic(1.0)
    settings = {"decay_input": False, "v_reset": None, "detach_reset": True, "step_mode": "m"}
    node = neuron.LIFNode(tau=1 / (1 - own.leak_value), surrogate_function=triangle, **settings)

    def fire(currents: Tensor) -> Tensor:
        functional.reset_net(node)
        return node(currents)

    return fire


def _steps(currents: Tensor, v: Tensor, own: Neuron) -> tuple[Tensor, Tensor]:
    outputs = []
    for current in currents.unbind():
        u = own.leak * v + current
        spikes = _Spike.apply(u, own)
        v = u - spikes.detach()
        outputs.append(spikes)
    return torch.stack(outputs), v


_compiled_steps = torch.compile(_steps, dynamic=False)


def compiled(own: Neuron) -> Neurons:
    def fire(currents: Tensor) -> Tensor:
        v, outputs = torch.zeros_like(currents[0]).requires_grad_(), []
        for some in currents.split(UNROLLED):
            spikes, v = _compiled_steps(some, v, own)
            outputs.append(spikes)
        return torch.cat(outputs)

    return fire
