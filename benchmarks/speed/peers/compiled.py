"""Plain PyTorch under torch.compile, layer by layer and channels-last."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.speed.peers.norms import copy_norms
from fedspike.common.snn.layers.lif import Neuron, lif_step
from fedspike.common.snn.layers.norms import EPS, MOMENTUM
from fedspike.common.snn.network import Network

LONGEST_UNROLLED = 4  # steps; a longer network is compiled a step at a time, to keep its compilation short


def _step(x: Tensor, v: Tensor, norm: nn.Module, neuron: Neuron, pool: bool) -> tuple[Tensor, Tensor]:
    spikes, v = lif_step(norm(x), v, neuron)
    return F.avg_pool2d(spikes, 2) if pool else spikes, v


class CompiledVGG9(nn.Module):
    def __init__(self, ours: Network, compile: bool = True) -> None:
        super().__init__()
        self.steps, self.neuron, convs = ours.spec.architecture.steps, ours.neuron, ours.hidden_records()[:-1]
        self.pools = [bool(conv.pool) for conv in convs] + [False]
        names = [(f"conv{number}", f"bntt{number}") for number in range(1, len(convs) + 1)] + [("fc1", "bntt_fc")]
        self.synapses = nn.ModuleList(copy.deepcopy(getattr(ours, name)) for name, _ in names)
        self.norms = nn.ModuleList()
        for _, name in names:
            kind, norm = nn.BatchNorm1d if name == "bntt_fc" else nn.BatchNorm2d, getattr(ours, name)
            steps = nn.ModuleList(kind(norm.weight.shape[1], EPS, MOMENTUM) for _ in range(self.steps))
            for step in steps:
                step.bias = None  # type: ignore[assignment]
            self.norms.append(copy_norms(norm, steps))
        self.last = copy.deepcopy(ours.fc2)
        self.to(memory_format=torch.channels_last)
        torch._dynamo.config.recompile_limit = 128
        whole = self.steps <= LONGEST_UNROLLED
        self._step = torch.compile(_step, dynamic=False) if compile and not whole else _step
        self._run = torch.compile(self._layers, dynamic=False) if compile and whole else self._layers

    def forward(self, spikes: Tensor) -> Tensor:
        return self._run(spikes.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3))

    def _layers(self, x: Tensor) -> Tensor:
        for synapse, norms, pool in zip(self.synapses, self.norms, self.pools, strict=True):
            linear = isinstance(synapse, nn.Linear)
            currents = synapse((x.flatten(2) if linear else x).flatten(0, 1)).unflatten(0, x.shape[:2]).unbind()
            v, outputs = torch.zeros_like(currents[0]), []
            for step, norm in enumerate(norms):  # type: ignore[arg-type, var-annotated]
                spikes, v = self._step(currents[step % len(currents)], v, norm, self.neuron, pool)
                outputs.append(spikes if linear else spikes.permute(0, 2, 3, 1))
            x = torch.stack(outputs) if linear else torch.stack(outputs).permute(0, 1, 4, 2, 3)
        return self.last(x.mean(0))
