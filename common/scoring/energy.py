"""An estimate of one sample's energy, from counted spikes and the SDFIL paper's 45 nm constants.

    fed spikes:       events × (OPS / inputs) × 0.1 pJ, which is OPS × rate × T × 0.1 pJ
    fed real values:  OPS × 3.2 pJ for each step that it is computed; and as an ANN, once, or at each step of a signal

A sensor's events are spikes. Each spike before an average pool is an event after it. Memory traffic is left out.
Another library's convolutions and linear layers are counted by hooks. Its other matrices are taken to multiply once
at each step. Norms and biases are not counted in any model.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from fedspike.common.snn.layers.records import Layer
from fedspike.common.snn.layers.spikes import Spikes, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.hooks import others_in, watching

MAC_PJ, AC_PJ = 3.2, 0.1


@dataclass
class _Count:
    ops: int
    counted_by: str = "record"
    accumulates: float = 0
    multiplies: float = 0
    spikes: float = 0
    chances: float = 0  # the most spikes that its neurons could have fired


class EnergyMeter:
    """Counts what a network does when it is called within `watching`."""

    def __init__(self, network: Network) -> None:
        self._network, self._arch, self._spec = network, network.spec.architecture, network.spec
        self._samples = 0
        self._counts: dict[str, _Count] = {}
        self._latest = _Count(0)
        self._last: tuple[Any, torch.Size, float | None] = None, torch.Size(), 0  # an output, its shape and its events

    @contextmanager
    def watching(self) -> Iterator["EnergyMeter"]:
        def called(_: nn.Module, given: tuple[Tensor]) -> None:
            self._samples += len(given[0])

        def fired(_: str, spikes: Tensor) -> None:
            self._fired(spikes.sum().item(), spikes.numel())

        network = self._network
        with network.register_forward_pre_hook(called), watching(network, self._own_layer, self._other_synapse, fired):
            yield self

    def _own_layer(self, layer: Layer, x: Spikes, out: Spikes) -> None:
        first = next(iter(self._counts), layer.name) == layer.name
        shape, events = self._last[1:] if x is self._last[0] else self._of_unknown(x, first)
        ops = layer.weights * math.prod(replace(layer, takes=shape[2:]).neurons[1:])
        count = self._latest = self._counts.setdefault(layer.name, _Count(ops + layer.feedback))
        steps = shape[0] * shape[1]
        if not self._arch.has_spikes:
            count.multiplies += count.ops * steps
            return
        if events is None:
            count.multiplies += ops * steps
        else:
            count.accumulates += events * ops / shape[2:].numel()
        spikes, each = dense(out), 4 if layer.pool == "average" else 1
        if isinstance(out, Tensor):
            fired = each * out.abs().sum((0, 1)).double().sum().item()
        else:
            fired = round(out.rate() * each * spikes.numel())  # counting bits is far quicker
        is_graded = layer.neuron == "own" and _events_in(spikes) is None  # such outputs must be multiplied
        self._last = out, spikes.shape, None if is_graded else fired
        if layer.neuron:
            self._fired(fired, each * spikes.numel() * self._network.neuron.burst)
        if is_graded:
            count.multiplies += layer.feedback * steps
        else:
            count.accumulates += fired * layer.feedback / layer.outputs  # each spike reaches every neuron of its layer

    def _other_synapse(self, name: str, module: Any, x: Tensor, out: Tensor) -> None:
        positions = out.shape[out.dim() + 2 - module.weight.dim() :].numel()
        self._latest = self._counts.setdefault(name, _Count(module.weight.numel() * positions, "hooks"))
        products, events = out.numel() * module.weight[0].numel(), _events_in(x)
        is_first = next(iter(self._counts)) == name
        if events is None or (is_first and not self._takes_spikes):
            self._latest.multiplies += products
        else:
            self._latest.accumulates += events * products / x.numel()

    def _fired(self, spikes: float, chances: int) -> None:
        self._latest.spikes += spikes
        self._latest.chances += chances

    @property
    def _takes_spikes(self) -> bool:
        return self._spec.kind.is_spikes or self._arch.is_poisson

    def _of_unknown(self, x: Spikes, first: bool) -> tuple[torch.Size, float | None]:
        """The coded input, or what a user's code made."""
        values = dense(x)
        is_real = first and not self._takes_spikes and (self._spec.signal is not None or len(values) == 1)
        return values.shape, None if is_real else _events_in(values)

    def _unseen(self) -> dict[str, _Count]:
        found = {}
        for name, module in {"": self._network, **others_in(self._network)}.items():
            if name not in self._counts and not isinstance(module, nn.LayerNorm):
                for own, weight in module.named_parameters(name, recurse=False):
                    if weight.dim() > 1:
                        multiplies = weight.numel() * self._arch.steps * self._arch.passes * self._samples
                        found[own] = _Count(weight.numel(), "size", multiplies=multiplies)
        return found

    def result(self) -> dict[str, Any] | None:
        """For one sample, on average, with all its passes. None if the model has no synapses."""
        layers: list[dict[str, Any]] = []
        ann_runs = self._arch.steps if self._network.spec.signal else 1
        for name, count in (self._counts | self._unseen()).items():
            accumulates, multiplies = count.accumulates / self._samples, count.multiplies / self._samples
            layers.append(
                {
                    "name": name,
                    "counted_by": count.counted_by,
                    "ops": count.ops,
                    "accumulates": accumulates,
                    "multiply_accumulates": multiplies,
                    "spike_rate": count.spikes / count.chances if count.chances else None,
                    "microjoules": (AC_PJ * accumulates + MAC_PJ * multiplies) / 1e6,
                    "ann_microjoules": MAC_PJ * count.ops * ann_runs / 1e6,
                }
            )
        totals = {key: sum(layer[key] for layer in layers) for key in ("microjoules", "ann_microjoules")}
        constants = {"accumulate_picojoules": AC_PJ, "multiply_accumulate_picojoules": MAC_PJ}
        return totals | constants | {"layers": layers} if layers else None


def _events_in(values: Tensor) -> float | None:
    """They are spikes if they are whole numbers, or after a pool, quarters."""
    each = next((each for each in (1, 4) if torch.equal(each * values, (each * values).round())), None)
    return each and each * values.abs().double().sum().item()
