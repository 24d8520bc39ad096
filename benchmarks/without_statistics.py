"""A plug-in: the PLIF network with each image normalised by itself, so that a private run needs no running statistics.

fedspike run private plugins=benchmarks/without_statistics.py model.name=per-image model.engine=reference
"""

from torch import Tensor
from torch.nn import functional as F

from fedspike import plugin
from fedspike.common.snn.layers import EPS
from fedspike.common.snn.plif import BatchNorm, PLIFNet


class ImageNorm(BatchNorm):
    """Group norm, in groups of four channels."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        del self.running_mean, self.running_var, self.num_batches_tracked

    def forward(self, x: Tensor) -> Tensor:
        return F.group_norm(x.flatten(0, 1), x.shape[2] // 4, self.weight, self.bias, EPS).unflatten(0, x.shape[:2])


@plugin.model("per-image")
class PerImage(PLIFNet):
    def build(self) -> int:
        arch = self.spec.architecture.model_copy(update={"name": "plif-mnist"})
        self.spec = self.spec.model_copy(update={"architecture": arch})
        features = super().build()
        for number, conv in enumerate(self.layout.convs, start=1):
            self.add_module(f"bn{number}", ImageNorm(conv.outputs))
        return features
