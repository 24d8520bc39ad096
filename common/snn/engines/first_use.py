"""A fast engine's first use in a process: two small layers, forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fedspike.common.snn.engines.reference import layer as reference
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.norms import BNTT
from fedspike.common.snn.layers.spikes import dense
from fedspike.common.snn.layers.synapses import Conv

TOLERANCE = 0.02  # of each result's norm: room for a spike that rounding flips

Results = dict[str, Tensor]


def problem_with(spiking_layer: Callable[..., Any], device_type: str, compare: bool) -> str | None:
    """Why it cannot be used here, if so. With `compare`, it must also agree with the reference."""
    oracle = partial(_results, reference.spiking_layer, device_type) if compare else dict
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device_type, enabled=False):
        return disagreement(partial(_results, spiking_layer, device_type), oracle)


def disagreement(engine: Callable[[], Results], oracle: Callable[[], Results]) -> str | None:
    try:
        found, expected = engine(), oracle()
    except Exception as error:  # compilers and drivers fail in ways of their own
        return f"its kernels fail here with {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    for name, value in expected.items():
        if not (found[name] - value).norm() <= TOLERANCE * value.norm():
            return f"its {name} differ from the reference's"
    return None


def eighths(generator: torch.Generator, device_type: str, *shape: int) -> Tensor:
    """Random, and such that a convolution is exact in any precision that a GPU may pick for it."""
    return (torch.randint(-8, 9, shape, generator=generator, device="cpu") / 8).to(device_type, torch.float32)


def _results(spiking_layer: Callable[..., Any], device_type: str) -> Results:
    drawn = partial(eighths, torch.Generator().manual_seed(0), device_type)
    first, synapse = (Conv(*sizes).to(device_type, torch.float32) for sizes in ((3, 64), (64, 40)))
    first_norm, norm = (BNTT(3, *sizes).to(device_type, torch.float32) for sizes in ((64, -0.5), (40, 0.2)))
    first.weight.data, synapse.weight.data, neuron = drawn(64, 3, 3, 3), drawn(40, 64, 3, 3), Neuron(0.95, False, 1.0)
    spikes = spiking_layer(drawn(3, 2, 3, 4, 4), first, first_norm, neuron, False)  # sparse, by that shift
    spikes = dense(spiking_layer(spikes, synapse, norm, neuron, True))
    (spikes * drawn(*spikes.shape)).sum().backward()
    gradients = {f"gradients of the {name}": value.grad for name, value in norm.named_parameters()}
    found = {"spikes": spikes, "gradients": first.weight.grad, "running variances": norm.running_var} | gradients
    return {name: value.detach() for name, value in found.items() if value is not None}
