"""From snnTorch's neurons and its batch norm through time, step by step, as its tutorials build a network."""

import copy

import snntorch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.speed.peers.norms import copy_norms
from fedspike.common.snn.layers.lif import Neuron, _Spike
from fedspike.common.snn.layers.norms import EPS, MOMENTUM
from fedspike.common.snn.network import Network


class SnnTorchVGG9(nn.Module):
    def __init__(self, ours: Network) -> None:
        super().__init__()
        arch, convs = ours.spec.architecture, ours.hidden_records()[:-1]
        self.steps, self.pools = arch.steps, [bool(conv.pool) for conv in convs] + [False]
        names = [(f"conv{number}", f"bntt{number}") for number in range(1, len(convs) + 1)] + [("fc1", "bntt_fc")]
        self.synapses = nn.ModuleList(copy.deepcopy(getattr(ours, name)) for name, _ in names)
        self.norms = nn.ModuleList()
        for _, name in names:
            kind = snntorch.BatchNormTT1d if name == "bntt_fc" else snntorch.BatchNormTT2d
            norm = getattr(ours, name)
            self.norms.append(copy_norms(norm, kind(norm.weight.shape[1], arch.steps, EPS, MOMENTUM)))
        triangle = Neuron(arch.leak, False, arch.surrogate_height)
        # snnTorch subtracts the reset a step later, undecayed: the same work, but not quite the same spikes.
        self.neurons = nn.ModuleList(
            snntorch.Leaky(arch.leak, spike_grad=lambda excess: _Spike.apply(excess + 1, triangle)) for _ in names
        )
        self.last = copy.deepcopy(ours.fc2)
        self.to(memory_format=torch.channels_last)

    def forward(self, spikes: Tensor) -> Tensor:
        potentials = [neuron.reset_mem() for neuron in self.neurons]  # type: ignore[operator]
        images = [x.contiguous(memory_format=torch.channels_last) for x in spikes]
        constant = self.synapses[0](images[0]) if len(images) == 1 else None
        outputs = []
        for step in range(self.steps):
            x = images[step % len(images)]
            for index, synapse in enumerate(self.synapses):
                x = x.flatten(1) if isinstance(synapse, nn.Linear) else x
                x = constant if index == 0 and constant is not None else synapse(x)
                x, potentials[index] = self.neurons[index](self.norms[index][step](x), potentials[index])  # type: ignore[index]
                x = F.avg_pool2d(x, 2) if self.pools[index] else x
            outputs.append(x)
        return self.last(torch.stack(outputs).mean(0))
