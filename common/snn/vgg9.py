"""VGG9: seven convolutions and two linear layers, spiking (with BNTT) or as the ANN baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fedspike.common.errors import InputError
from fedspike.common.snn import encoders
from fedspike.common.snn.engines import ENGINES, spiking_layer
from fedspike.common.snn.layers import BNTT, Conv, Dense, Spikes, dense
from fedspike.common.snn.neuron import Neuron
from fedspike.common.snn.spec import ModelSpec

FIRST_SHIFT = 0.2
PIECE_ACTIVATIONS = 2**28  # neuron-steps in a piece of a batch at inference; the fused engine keeps a bit for each


class VGG9(nn.Module):
    """Holds no state between calls. Its weights are zero until `initialise` or a state dict sets them."""

    def __init__(self, spec: ModelSpec, engine: str = "auto", low_memory: bool = False) -> None:
        super().__init__()
        if engine not in ENGINES:
            raise InputError(f"engine is {engine!r}, but it must be one of: {', '.join(ENGINES)}.")
        self.spec, self.engine, self.low_memory = spec, engine, low_memory
        self.classes, self.image_shape = list(spec.classes), spec.image_shape
        self.layout, arch = spec.layout, spec.architecture
        self.neuron = Neuron(arch.leak, arch.reset == "zero", arch.surrogate_height)
        shift = (FIRST_SHIFT if arch.shift else None) if arch.spiking else 0.0
        for number, conv in enumerate(self.layout.convs, start=1):
            self.add_module(f"conv{number}", Conv(conv.inputs, conv.outputs))
            self.add_module(f"bntt{number}", BNTT(arch.steps, conv.outputs, shift))
        self.fc1 = Dense(self.layout.flat, self.layout.hidden)
        self.bntt_fc = BNTT(arch.steps, self.layout.hidden, shift)
        self.fc2 = Dense(self.layout.hidden, len(spec.classes))

    def initialise(self, gain: float, generator: torch.Generator) -> None:
        for module in self.children():
            if isinstance(module, Conv | Dense):
                nn.init.xavier_uniform_(module.weight, gain, generator)

    def forward(self, images: Tensor) -> Tensor:
        """Images [B, C, H, W] in [−1, 1] to logits [B, classes]: the last layer's mean over time."""
        if self.training or torch.is_grad_enabled() or images.dim() != 4:
            return self.fc2(self.hidden(images).mean(0))
        pieces = images.split(max(1, PIECE_ACTIVATIONS // self.spec.activations))  # so memory does not grow with T
        return self.fc2(torch.cat([self.hidden(piece).mean(0) for piece in pieces]))

    def hidden(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The last hidden layer's spikes, [T, B, features]. `generator` feeds Poisson input in training."""
        if images.shape[1:] != self.image_shape or not images.is_floating_point():
            raise InputError(
                f"This model takes float images of shape [B, {', '.join(map(str, self.image_shape))}], scaled to "
                f"[-1, 1], but got {images.dtype} of shape {list(images.shape)}."
            )
        x: Spikes = self._encode(images.to(self.fc2.weight.dtype), generator)
        for number, conv in enumerate(self.layout.convs, start=1):
            x = self._layer(x, getattr(self, f"conv{number}"), getattr(self, f"bntt{number}"), conv.pool)
        return dense(self._layer(x, self.fc1, self.bntt_fc, pool=False))

    def _encode(self, images: Tensor, generator: torch.Generator | None) -> Tensor:
        arch = self.spec.architecture
        if not arch.spiking or arch.encoding == "direct":
            return images.unsqueeze(0)
        if self.training:
            draws = torch.rand((arch.steps, *images.shape), generator=generator, device=images.device)
        else:
            draws = encoders.keyed_draws(images, arch.steps, self.spec.seed)
        return encoders.poisson(images, draws, signed=arch.encoding == "poisson")

    def _layer(self, x: Spikes, synapse: Conv | Dense, norm: BNTT, pool: bool) -> Spikes:
        if self.spec.architecture.spiking:
            return spiking_layer(x, synapse, norm, self.neuron, pool, self.engine, self.low_memory)
        values = dense(x)[0]
        y = F.relu(norm(synapse(values.flatten(1) if isinstance(synapse, Dense) else values), 0))
        return (F.avg_pool2d(y, 2) if pool else y).unsqueeze(0)
