"""A whole model from SpikingJelly, as a plain torch module: from images to each step's logits.

fedspike run plugins=examples/with_spikingjelly.py model.name=spikingjelly loss.name=ce
"""

from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

from fedspike import plugin


@plugin.model("spikingjelly")
class WithSpikingJelly(nn.Module):
    def __init__(self, image_shape: tuple[int, int, int], num_classes: int, timesteps: int) -> None:
        super().__init__()
        channels, height, width = image_shape
        self.timesteps = timesteps
        self.layers = nn.Sequential(
            layer.Conv2d(channels, 16, 3, padding=1, bias=False),
            layer.BatchNorm2d(16),
            neuron.IFNode(),
            layer.AvgPool2d(2),
            layer.Flatten(),
            layer.Linear(16 * (height // 2) * (width // 2), num_classes),
        )
        functional.set_step_mode(self.layers, "m")

    def forward(self, images: Tensor) -> Tensor:
        functional.reset_net(self.layers)  # each call starts at rest
        return self.layers(images.expand(self.timesteps, -1, -1, -1, -1))
