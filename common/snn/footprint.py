"""What training a user's model holds in memory, measured on two images, since no formula knows its layers."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedspike.common import plugins
from fedspike.common.errors import InputError
from fedspike.common.snn.network import Layer
from fedspike.common.snn.networks import global_draws, make_network
from fedspike.common.snn.spec import ModelSpec

IMAGES = 2  # a batch norm needs two


class Footprint(NamedTuple):
    activations: int  # of an image in fedspike's own layers: neurons times steps
    saved_bytes: int  # that autograd keeps of an image everywhere else
    parameters: int


def footprint(spec: ModelSpec) -> Footprint:
    return _measured(spec, plugins.find("model", spec.architecture.name))


@functools.lru_cache(maxsize=4)
def _measured(spec: ModelSpec, kind: object) -> Footprint:
    network = make_network(spec, "reference")
    weights = {weight.untyped_storage().data_ptr() for weight in network.parameters()}
    inside: list[Layer] = []
    activations: list[int] = []
    saved: dict[int, Tensor] = {}

    def leave(layer: Any, inputs: object, spikes: Tensor) -> None:
        activations.append(spikes.numel() * (4 if inside.pop().pool else 1))

    def note(tensor: Tensor) -> Tensor:
        if not inside and (address := tensor.untyped_storage().data_ptr()) not in weights:
            saved[address] = tensor.detach()
        return tensor.detach()

    for layer in network.modules():
        if isinstance(layer, Layer):
            layer.register_forward_pre_hook(lambda layer, inputs: inside.append(layer))
            layer.register_forward_hook(leave)
    blame = plugins.blamed(f"The model {spec.architecture.name}", InputError)
    with blame, global_draws(0), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        network.hidden(torch.zeros(IMAGES, *spec.image_shape))
    saved_bytes = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    parameters = sum(weight.numel() for weight in network.parameters())
    return Footprint(sum(activations) // IMAGES, saved_bytes // IMAGES, parameters)
