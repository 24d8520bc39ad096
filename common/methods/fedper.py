"""FedPer (Arivazhagan et al. 2019, Federated Learning with Personalization Layers).

Clients share the hidden layers. Each keeps its readout, and has its own list of classes.
"""

from collections.abc import Iterator

from torch import nn

from fedspike import plugin


@plugin.method("fedper")
class FedPer(plugin.Method):
    own_classes = True

    def local(self, model: nn.Module) -> Iterator[str]:
        if not isinstance(model.fc2, nn.Module):
            raise ValueError("it needs a model whose readout is fedspike's, a subclass of fedspike.nn.Network")
        yield from model.fc2.state_dict(prefix="fc2.")
