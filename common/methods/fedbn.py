"""FedBN (Li et al. 2021, Federated Learning on Non-IID Features via Local Batch Normalization).

Each client keeps its batch norms to itself: their scale, their shift and their running statistics.
"""

from collections.abc import Iterator

from torch import nn

from fedspike import plugin


@plugin.method("fedbn")
class FedBN(plugin.Method):
    def local(self, model: nn.Module) -> Iterator[str]:
        for name, module in model.named_modules():
            if hasattr(module, "running_mean"):
                yield from module.state_dict(prefix=f"{name}.")
