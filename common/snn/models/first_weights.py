"""A network's first weights. None of them depends on any data."""

import torch
from torch import Tensor

from fedspike.common.config.schema import ModelConfig
from fedspike.common.snn.layers.norms import BNTT
from fedspike.common.snn.layers.synapses import Conv
from fedspike.common.snn.network import Network

COLOUR_KEPT = 0.2  # of a random filter, in an edge filter
RANDOM_KEPT, CENTRE = 0.5, 0.87  # in a filter that passes its input on; their squares add up to 1


@torch.no_grad()
def initialise(network: Network, config: ModelConfig, generator: torch.Generator) -> None:
    network.initialise(config.init_gain, generator)
    convs = [module.weight for module in network.modules() if isinstance(module, Conv)]
    if config.init_filters == "structured" and convs:
        _edges_and_colours(convs[0])
        for weight in convs[1:]:
            _pass_on(weight)
    for norm in network.modules():
        if isinstance(norm, BNTT) and config.has_spikes:
            norm.weight.fill_(config.init_scale)
            if norm.bias is not None:
                norm.bias.fill_(config.init_shift)


def _edges_and_colours(weight: Tensor) -> None:
    """Random filters all answer mostly to brightness, so their spikes would say the same thing.

    Three quarters become nearly grey, with no mean over space. The others get no mean over the colours.
    """
    lengths = torch.linalg.vector_norm(weight, dim=(1, 2, 3), keepdim=True)
    edges, colours = weight.tensor_split([len(weight) - len(weight) // 4])
    edges.copy_(edges.mean(1, keepdim=True) + COLOUR_KEPT * edges)
    edges -= edges.mean((2, 3), keepdim=True)
    if weight.shape[1] > 1:
        colours -= colours.mean(1, keepdim=True)
    weight *= lengths / torch.linalg.vector_norm(weight, dim=(1, 2, 3), keepdim=True)


def _pass_on(weight: Tensor) -> None:
    """Each threshold loses some of a randomly mixed signal, and little of a spike that is handed on as it is."""
    count = min(weight.shape[:2])
    weight[:count] *= RANDOM_KEPT
    weight[:, :, 1, 1].diagonal().add_(CENTRE)
