"""Each layer's spikes and potentials, from one pass on the reference engine."""

from typing import NamedTuple

import torch
from torch import Tensor

from fedspike.common.errors import InputError
from fedspike.common.snn.layers.records import Layer
from fedspike.common.snn.layers.spikes import Spikes, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.hooks import watching
from fedspike.common.snn.running.passes import Pass, Seen


class Activity(NamedTuple):
    """Both are [T, B, neurons], or for a convolution [T, B, C, H, W] before its pool."""

    spikes: Tensor
    potentials: Tensor  # before the reset. NaN where they are another library's


@torch.no_grad()
def record(network: object, x: Tensor) -> dict[str, Activity]:
    seen: dict[str, Seen] = {}

    def note(name: str, spikes: Tensor) -> None:
        has_time = spikes.dim() in (3, 5) and spikes.shape[1] == len(x)
        seen.setdefault(name, []).extend((step, None) for step in (spikes if has_time else [spikes]))

    def keep_latest_call(layer: Layer, arriving: Spikes, out: Spikes) -> None:
        del seen[layer.name][: -len(dense(out))]

    if isinstance(network, Network) and network.spec.architecture.has_spikes:
        if network.training:
            raise InputError("The model is in training mode. Call its eval() first.")
        with watching(network, keep_latest_call, neurons=note):
            network.hidden_in(Pass(network.spec, x, seen=seen))
    if not seen:
        raise InputError("Only a single model with spiking layers can be recorded.")
    return {name: _stacked(steps) for name, steps in seen.items()}


def _stacked(steps: Seen) -> Activity:
    potentials = [torch.full_like(spikes, torch.nan) if u is None else u for spikes, u in steps]
    return Activity(torch.stack([spikes for spikes, _ in steps]), torch.stack(potentials))
