"""From a spec to its network, built in or a user's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedspike.common import plugins
from fedspike.common.errors import InputError
from fedspike.common.seeds import derive_seed
from fedspike.common.snn.models.described import Described
from fedspike.common.snn.models.description import Description, description_of
from fedspike.common.snn.models.foreign import Foreign
from fedspike.common.snn.network import Network
from fedspike.common.snn.spec import ModelSpec


def make_network(spec: ModelSpec, engine: str = "auto", low_memory: bool = False) -> Network:
    name = spec.architecture.name
    kind = plugins.find("model", name)
    with plugins.blamed(f"The model {name}", InputError), global_draws(derive_seed(spec.seed, "build")):
        wrapper = Described if description_of(name) else Foreign if is_foreign(name) else None
        network = wrapper(kind, spec, engine, low_memory) if wrapper else kind(spec, engine, low_memory)
        if not wrapper:  # another is traced, since a user's `features` may count its calls or keep what it meets
            vars(network).update(layer_records=kind(spec, engine, low_memory).layer_records)
    if any(map(torch.nn.parameter.is_lazy, (*network.parameters(), *network.buffers()))):
        raise InputError(f"The model {name} has a lazy layer. Give it its sizes, which follow from image_shape.")
    return network


def is_foreign(name: str) -> bool:
    kind = plugins.find("model", name)
    return not (isinstance(kind, type) and issubclass(kind, Network | Description))


@contextmanager
def global_draws(seed: int) -> Iterator[None]:
    """torch's own layers take their first weights and their dropout from its global generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
