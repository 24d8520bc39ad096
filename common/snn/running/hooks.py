"""Watching a network's layers. Those of other libraries are found among its modules, and watched by hooks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedspike.common.snn.layers.records import Layer
from fedspike.common.snn.layers.spikes import Spikes, spike_rate
from fedspike.common.snn.network import Network, Watcher

SYNAPSES = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


def others_in(network: Network) -> dict[str, nn.Module]:
    """The modules that are not fedspike's, by name."""
    named = network.named_modules()
    return {name: own for name, own in named if name and not type(own).__module__.startswith("fedspike.common.")}


@contextmanager
def watching(
    network: Network,
    layers: Watcher | None = None,
    synapses: Callable[[str, Any, Tensor, Tensor], None] | None = None,
    neurons: Callable[[str, Tensor], None] | None = None,
) -> Iterator[None]:
    """`synapses` gets another library's name, module, input and output, and `neurons` a name and spikes."""

    def after(name: str, module: nn.Module, given: tuple[Any, ...], out: Any) -> None:
        out = out[0] if isinstance(out, tuple) and out else out
        if not (given and isinstance(given[0], Tensor) and isinstance(out, Tensor)):
            return
        if isinstance(module, SYNAPSES):
            return synapses(name, module, given[0], out) if synapses else None
        if neurons and _is_binary(out) and not _is_binary(given[0]):
            neurons(name, out.detach())

    with ExitStack() as undo:
        for name, module in others_in(network).items():
            if isinstance(module, SYNAPSES) or (_may_fire(module) and not any(map(_may_fire, [*module.modules()][1:]))):
                undo.enter_context(module.register_forward_hook(partial(after, name)))
        undo.callback(setattr, network, "watcher", network.watcher)
        network.watcher = layers
        yield


@contextmanager
def spike_rates(network: Network) -> Iterator[dict[str, float]]:
    """Each layer's share of the spikes that it could have fired within this. It is filled at the end.

    Another library's neurons go by the name of the synapses that ran before them.
    """
    each: dict[str, list[float]] = {}
    rates: dict[str, float] = {}
    latest = [""]

    def own(layer: Layer, x: Spikes, out: Spikes) -> None:
        if network.spec.architecture.has_spikes and layer is not network._readout_record:
            each.setdefault(layer.name, []).append(spike_rate(out) / network.neuron.burst)

    def other(name: str, spikes: Tensor) -> None:
        each.setdefault(latest[-1] or name, []).append(spike_rate(spikes))

    with watching(network, own, lambda name, *_: latest.append(name), other):
        yield rates
    rates |= {name: sum(found) / len(found) for name, found in each.items()}


def _may_fire(module: nn.Module) -> bool:
    """torch has no neurons. The libraries that do keep their surrogate as a module within them."""
    home = type(module).__module__
    return not (home.startswith("torch.nn.") or "surrogate" in home or isinstance(module, SYNAPSES))


def _is_binary(values: Tensor) -> bool:
    return torch.equal(values, (values > 0).to(values.dtype))
