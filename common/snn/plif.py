"""AOT-SNN's networks: blocks of convolution, batch norm and PLIF neurons, two max pools, and two linear layers.

    u_t = v_(t−1) + k·(x_t − v_(t−1))        s_t = [u_t > 1]        v_t = u_t·(1 − s_t)

k = sigmoid(w) = 1/τ is learned, one for each layer. The readout follows the same equation and never spikes.
The fast engines see a LIF neuron with the leak 1 − k, behind a batch norm that is scaled by k.
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.plugins import register
from fedspike.common.snn import reference
from fedspike.common.snn.carry import carried, carry_or_rest
from fedspike.common.snn.engines import fast_layer
from fedspike.common.snn.layers import EPS, MOMENTUM, Conv, Dense, NormView, Spikes, Synapse, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.neuron import Neuron, lif_step


class Membrane(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(1))  # τ = 2

    def integrate(self, currents: Tensor) -> Tensor:
        carry = carry_or_rest()
        k, potentials = self.w.sigmoid(), [carry.take(currents[0])]
        for current in currents:
            potentials.append(potentials[-1] + k * (current - potentials[-1]))
        carry.keep(potentials[-1])
        return torch.stack(potentials[1:])


class BatchNorm(nn.Module):
    """Over all steps together. Its running statistics are a plain mean of the first ten batches.

    From the usual start, a variance of 1, the network would stay silent in eval mode for its first rounds.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    @property
    def momentum(self) -> float:
        return max(MOMENTUM, 1 / (1 + int(self.num_batches_tracked))) if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        """x is [T or 1, B, C, H, W]."""
        from_batch = self.training and x[0].numel() > x.shape[2]  # a single value has no variance
        settings = self.running_mean, self.running_var, self.weight, self.bias, from_batch, self.momentum, EPS
        self.num_batches_tracked += from_batch
        return F.batch_norm(x.flatten(0, 1), *settings).unflatten(0, x.shape[:2])

    def scaled(self, k: Tensor, steps: int) -> NormView:
        weight, bias = ((k * part).expand(steps, -1) for part in (self.weight, self.bias))
        statistics = self.running_mean[None], self.running_var[None], self.num_batches_tracked
        return NormView(weight, bias, *statistics, self.training, self.momentum)


@register("model", "plif-mnist")
@register("model", "plif-cifar")
class PLIFNet(Network):
    def build(self) -> int:
        self.layout = self.spec.layout
        for number, conv in enumerate(self.layout.convs, start=1):
            self.add_module(f"conv{number}", Conv(conv.inputs, conv.outputs))
            self.add_module(f"bn{number}", BatchNorm(conv.outputs))
            self.add_module(f"plif{number}", Membrane())
        self.fc1, self.plif_fc, self.readout = Dense(self.layout.flat, self.layout.hidden), Membrane(), Membrane()
        return self.layout.hidden

    def features(self, x: Spikes) -> Spikes:
        for number, conv in enumerate(self.layout.convs, start=1):
            fire = functools.partial(self._fire, getattr(self, f"bn{number}"), getattr(self, f"plif{number}"))
            x = self._through(x, getattr(self, f"conv{number}"), fire)
            x = max_pool(x) if conv.pool else x
        return self._through(x, self.fc1, functools.partial(self._fire, None, self.plif_fc))

    def read_out_steps(self, z: Tensor, mean: bool = False) -> Tensor:
        potentials = self.readout.integrate(super().read_out_steps(z))
        return potentials.mean(0, keepdim=True) if mean else potentials

    def _fire(self, norm: BatchNorm | None, membrane: Membrane, x: Spikes, synapse: Synapse) -> Spikes:
        k, arch = membrane.w.sigmoid(), self.spec.architecture
        neuron = Neuron(1 - k, True, arch.surrogate_height, "arctan", arch.threshold)
        if not carried.get() and (fast := fast_layer(x, synapse, self.engine, self.low_memory)):
            gain = k / arch.threshold
            scaled = norm.scaled(gain, arch.steps) if norm else _without_norm(gain, arch.steps, self.layout.hidden)
            return fast(scaled, neuron, False)
        currents = reference.currents_of(dense(x), synapse).to(k.dtype)
        currents = currents if norm is None else norm(currents)
        carry = carry_or_rest()
        v, outputs = carry.take(currents[0]), []
        for step in range(self._steps_at_hand):
            spikes, v = lif_step(k * currents[step % len(currents)], v, neuron)
            outputs.append(spikes)
        carry.keep(v)
        return torch.stack(outputs)


def _without_norm(k: Tensor, steps: int, features: int) -> NormView:
    mean, var = k.new_zeros(1, features), k.new_full((1, features), 1 - EPS)  # these change nothing
    return NormView(k.expand(steps, features), None, mean, var, k.new_zeros(()), training=False)


def max_pool(x: Spikes) -> Spikes:
    if isinstance(x, Tensor):
        return F.max_pool2d(x.flatten(0, 1), 2).unflatten(0, x.shape[:2])
    from fedspike.common.snn.fused import maxpool  # only the fused engine packs spikes, so Numba has loaded

    return maxpool.max_pool(x)  # type: ignore[arg-type]
