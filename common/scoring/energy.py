"""An estimate of one image's energy, from counted spikes and the SDFIL paper's 45 nm constants.

    fed spikes:       events × (OPS / inputs) × 0.1 pJ, which is OPS × rate × T × 0.1 pJ
    fed real values:  OPS × 3.2 pJ for each step that it is computed; and as an ANN, once, or at each step of a signal

A sensor's events are spikes. Each spike before an average pool is an event after it. Memory traffic is left out.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fedspike.common.snn.layers import BNTT, Conv, Spikes, Temporal, Weighted, dense
from fedspike.common.snn.network import Network

MAC_PJ, AC_PJ = 3.2, 0.1


@dataclass
class _Count:
    ops: int
    images: float = 0
    accumulates: float = 0
    multiplies: float = 0
    spikes: float = 0
    chances: float = 0  # the most spikes that its neurons could have fired


def _has_other_synapses(module: nn.Module) -> bool:
    """Than those of fedspike's layers. Norms and biases are not counted in any model."""
    ours_or_norm = isinstance(module, Weighted | BNTT | nn.LayerNorm)
    return not ours_or_norm and any(weight.dim() > 1 for weight in module.parameters(recurse=False))


def _positions(sides: torch.Size, conv: Conv) -> int:
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    return math.prod((side + 2 * int(conv.padding[0]) - kernel) // stride + 1 for side in sides)


class EnergyMeter:
    """Watches a network's forward passes."""

    def __init__(self, network: Network) -> None:
        self._names = {module: name.removesuffix(".synapse") for name, module in network.named_modules()}
        self._spiking = network.spec.architecture.spiking
        self._coded, self._kind = network.spec.architecture.is_poisson, network.spec.kind
        self._ann_runs = network.timesteps if network.spec.signal else 1
        self._passes, self._burst = network.spec.architecture.passes, network.neuron.burst
        self._partial = any(map(_has_other_synapses, network.modules()))
        self._counts: dict[str, _Count] = {}
        self._last: tuple[Any, torch.Size, float] = None, torch.Size(), 0  # the last output, its shape and its events

    def __call__(self, x: Spikes, synapse: nn.Module, pool: bool, out: Spikes) -> None:
        first = next(iter(self._counts), self._names[synapse]) == self._names[synapse]
        shape, events = self._last[1:] if x is self._last[0] else self._of_unknown(x, first)
        steps, images, inputs = shape[0], shape[1], shape[2:].numel()
        spikes, each = dense(out), 4 if pool else 1
        positions = _positions(shape[3:], synapse) if isinstance(synapse, Conv) else 1
        feedback = synapse.feedback.numel() if isinstance(synapse, Temporal) and hasattr(synapse, "feedback") else 0
        ops = (sum(weight.numel() for weight in synapse.parameters()) - feedback) * positions
        count = self._counts.setdefault(self._names[synapse], _Count(ops + feedback))
        count.images += images / self._passes
        if events is None or not self._spiking:
            count.multiplies += ops * steps * images
        else:
            count.accumulates += events * ops / inputs
        if isinstance(out, torch.Tensor):
            fired = each * out.sum((0, 1)).double().sum().item()
        else:
            fired = round(out.rate() * each * spikes.numel())  # counting bits is far quicker
        self._last = out, spikes.shape, fired
        count.spikes += self._last[2]
        count.accumulates += self._last[2] * feedback**0.5  # each spike reaches every neuron of its layer
        count.chances += each * spikes.numel() * self._burst

    def _of_unknown(self, x: Spikes, first: bool) -> tuple[torch.Size, float | None]:
        """The coded input, or what a user's code made. That is spikes if it is whole numbers, or pooled, quarters."""
        values = dense(x)
        if first and self._kind in ("series", "audio"):
            each = None
        elif first and self._kind == "image" and values.dim() == 5 and len(values) == 1:
            each = 1 if self._coded else None
        else:
            making_whole = (each for each in (1, 4) if torch.equal(each * values, (each * values).round()))
            each = next(making_whole, None)
        return values.shape, each and each * values.abs().double().sum().item()

    def result(self) -> dict[str, Any] | None:
        """For one image, on average, with all its passes. None if the model has synapses that were not counted."""
        if self._partial or not self._counts:
            return None
        layers: list[dict[str, Any]] = []
        for name, count in self._counts.items():
            accumulates, multiplies = count.accumulates / count.images, count.multiplies / count.images
            layers.append(
                {
                    "name": name,
                    "ops": count.ops,
                    "accumulates": accumulates,
                    "multiply_accumulates": multiplies,
                    "spike_rate": count.spikes / count.chances if count.chances and self._spiking else None,
                    "microjoules": (AC_PJ * accumulates + MAC_PJ * multiplies) / 1e6,
                    "ann_microjoules": MAC_PJ * count.ops * self._ann_runs / 1e6,
                }
            )
        totals = {key: sum(layer[key] for layer in layers) for key in ("microjoules", "ann_microjoules")}
        constants = {"accumulate_picojoules": AC_PJ, "multiply_accumulate_picojoules": MAC_PJ}
        return totals | constants | {"layers": layers}
