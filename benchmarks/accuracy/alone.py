"""The baseline for devices with different tasks: each keeps its whole network, and so trains alone."""

from collections.abc import Iterable

from torch import nn

from fedspike import plugin


@plugin.method("alone")
class Alone(plugin.Method):
    """Only the bottleneck's noise level, which exists in training alone, is still averaged."""

    own_classes = True

    def local(self, model: nn.Module) -> Iterable[str]:
        return model.state_dict()
