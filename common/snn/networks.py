"""From a spec to its network, built in or a user's."""

import torch

from fedspike.common import plugins
from fedspike.common.errors import InputError
from fedspike.common.seeds import derive_seed
from fedspike.common.snn.network import Network
from fedspike.common.snn.plif import PLIFNet
from fedspike.common.snn.spec import PLIF, ModelSpec
from fedspike.common.snn.vgg9 import VGG9


def make_network(spec: ModelSpec, engine: str = "auto", low_memory: bool = False) -> Network:
    name = spec.architecture.name
    if (kind := plugins.find("model", name)) is None:
        return (PLIFNet if name in PLIF else VGG9)(spec, engine, low_memory)
    if not (isinstance(kind, type) and issubclass(kind, Network)):
        raise InputError(f"The model {name} must be a subclass of fedspike.nn.Network.")
    # torch's own layers take their first weights from the global generator.
    with plugins.blamed(f"The model {name}", InputError), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(spec.seed, "build"))
        return kind(spec, engine, low_memory)
