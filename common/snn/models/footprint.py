"""What training a user's model holds in memory, measured on two samples, since no record may know its layers."""

import functools

import torch
from torch import Tensor

from fedspike.common import plugins
from fedspike.common.errors import InputError
from fedspike.common.snn.layers.records import Footprint
from fedspike.common.snn.models.blocks import Block
from fedspike.common.snn.models.from_spec import global_draws, make_network
from fedspike.common.snn.spec import ModelSpec

SAMPLES = 2  # a batch norm needs two


def footprint(spec: ModelSpec) -> Footprint:
    return _measured(spec, plugins.find("model", spec.architecture.name))


@functools.lru_cache(maxsize=4)
def _measured(spec: ModelSpec, kind: object) -> Footprint:
    network = make_network(spec, "reference")
    weights = {weight.untyped_storage().data_ptr() for weight in network.parameters()}
    inside: list[Block] = []
    activations: list[int] = []
    saved: dict[int, Tensor] = {}

    def leave(block: object, inputs: object, spikes: Tensor) -> None:
        activations.append(spikes.numel() * (4 if inside.pop().record.pool else 1))

    def note(tensor: Tensor) -> Tensor:
        if not inside and (address := tensor.untyped_storage().data_ptr()) not in weights:
            saved[address] = tensor.detach()
        return tensor.detach()

    for block in network.modules():
        if isinstance(block, Block):
            block.register_forward_pre_hook(lambda block, inputs: inside.append(block))
            block.register_forward_hook(leave)
    blame = plugins.blamed(f"The model {spec.architecture.name}", InputError)
    with blame, global_draws(0), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        network.hidden(torch.zeros(SAMPLES, *spec.image_shape))
    saved_bytes = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    parameters = sum(weight.numel() for weight in network.parameters())
    return Footprint(sum(activations) // SAMPLES, saved_bytes // SAMPLES, parameters)
