"""From SpikingJelly's own layers, kept channels-last throughout."""

import torch
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import Tensor, nn

from benchmarks.speed.peers.norms import copy_norms
from fedspike.common.snn.layers.norms import EPS, MOMENTUM
from fedspike.common.snn.network import Network


class ChannelsLast(nn.Module):
    """Shows a multi-step neuron [T, B, H, W, C]. It stacks its steps, and would undo channels-last otherwise."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.permute(0, 1, 3, 4, 2)).permute(0, 1, 4, 2, 3)


class StepNorms(nn.Module):
    """SpikingJelly's batch norm for each step, stacked without leaving channels-last."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([self.inner(step).permute(0, 2, 3, 1) for step in x]).permute(0, 1, 4, 2, 3)


class JellyVGG9(nn.Module):
    """The same network as `ours`, with its weights. step_mode is "m" (layer by layer) or "s" (step by step)."""

    def __init__(self, ours: Network, step_mode: str) -> None:
        super().__init__()
        self.step_mode, self.steps = step_mode, ours.spec.architecture.steps
        arch, multi = ours.spec.architecture, step_mode == "m"

        def lif() -> nn.Module:
            # PiecewiseQuadratic(1) is our triangle at height 1. A built-in surrogate keeps the neuron on
            # SpikingJelly's fused operator, where one of our own would drop it to a slower path.
            return neuron.LIFNode(
                tau=1 / (1 - arch.leak),
                decay_input=False,
                v_reset=None,
                surrogate_function=surrogate.PiecewiseQuadratic(1.0),
                detach_reset=True,
                step_mode=step_mode,
            )

        def like(theirs: nn.Module, name: str) -> nn.Module:
            theirs.load_state_dict(getattr(ours, name).state_dict())
            return theirs

        def normaliser(kind: type, name: str, **options: str) -> nn.Module:
            theirs = kind(arch.steps, getattr(ours, name).weight.shape[1], EPS, MOMENTUM, **options)
            copy_norms(getattr(ours, name), theirs.bn_list)
            return theirs

        modules = []
        for number, conv in enumerate(ours.hidden_records()[:-1], start=1):
            synapse = layer.Conv2d(conv.inputs, conv.outputs, 3, padding=1, bias=False, step_mode=step_mode)
            norm = normaliser(layer.BatchNormThroughTime2d, f"bntt{number}")
            modules += [like(synapse, f"conv{number}")]
            modules += [StepNorms(norm), ChannelsLast(lif())] if multi else [norm, lif()]
            modules += [layer.AvgPool2d(2, step_mode=step_mode)] if conv.pool else []
        self.layers = nn.Sequential(
            *modules,
            layer.Flatten(step_mode=step_mode),
            like(layer.Linear(ours.hidden_records()[-1].inputs, ours.fc2.in_features, bias=False), "fc1"),
            normaliser(layer.BatchNormThroughTime1d, "bntt_fc", step_mode=step_mode),
            lif(),
            like(layer.Linear(ours.fc2.in_features, len(ours.classes), bias=False), "fc2"),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, spikes: Tensor) -> Tensor:
        spikes = spikes.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)
        first, rest = self.layers[0], self.layers[1:]
        if self.step_mode == "m":
            outputs = rest(first(spikes).expand(self.steps, -1, -1, -1, -1))
        elif len(spikes) == 1:  # a direct input's first convolution is computed once
            currents = first(spikes[0])
            outputs = torch.stack([rest(currents) for _ in range(self.steps)])
        else:
            outputs = torch.stack([self.layers(x) for x in spikes])
        functional.reset_net(self)
        return outputs.mean(0)
