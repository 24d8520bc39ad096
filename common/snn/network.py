"""What every network shares: input coding, spiking layers on an engine, and a linear readout."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedspike.common.errors import InputError
from fedspike.common.snn import encoders
from fedspike.common.snn.engines import ENGINES, spiking_layer
from fedspike.common.snn.layers import BNTT, Conv, Dense, Spikes, dense
from fedspike.common.snn.neuron import Neuron
from fedspike.common.snn.spec import ModelSpec

FIRST_SHIFT = 0.2
PIECE_ACTIVATIONS = 2**28  # neuron-steps in a piece of a batch at inference; the fused engine keeps a bit for each

Watcher = Callable[[Spikes, nn.Module, bool, Spikes], None]  # a layer's input, synapse, pool and output


class Network(nn.Module):
    """Holds no state between calls. Its weights are zero until `initialise` or a state dict sets them.

    A subclass supplies `build` and `features`.
    """

    def __init__(self, spec: ModelSpec, engine: str = "auto", low_memory: bool = False) -> None:
        super().__init__()
        if engine not in ENGINES:
            raise InputError(f"engine is {engine!r}, but it must be one of: {', '.join(ENGINES)}.")
        self.spec, self.engine, self.low_memory, arch = spec, engine, low_memory, spec.architecture
        self.classes, self.image_shape, self.width = list(spec.classes), spec.image_shape, arch.width
        self.neuron = Neuron(arch.leak, arch.reset == "zero", arch.surrogate_height)
        self.watcher: Watcher | None = None
        self.fc2 = Dense(self.build(), len(spec.classes))

    def build(self) -> int:
        """Make the layers, and return how many features the last one has."""
        raise NotImplementedError("a model needs a `build` method")

    def features(self, x: Spikes) -> Spikes:
        """From the coded input, [T or 1, B, C, H, W], to the last hidden layer's spikes, [T, B, features]."""
        raise NotImplementedError("a model needs a `features` method")

    def conv(self, inputs: int, outputs: int, pool: bool = False) -> nn.Module:
        """A 3×3 convolution, batch norm through time and neurons; with `pool`, a 2×2 average of the spikes."""
        return _Layer(Conv(inputs, outputs), self._norm(outputs), pool, self._layer)

    def linear(self, inputs: int, outputs: int) -> nn.Module:
        """The same with a linear map, which flattens its input."""
        return _Layer(Dense(inputs, outputs), self._norm(outputs), False, self._layer)

    def initialise(self, gain: float, generator: torch.Generator) -> None:
        for module in self.modules():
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
        spikes = dense(self.features(self._encode(images.to(self.fc2.weight.dtype), generator)))
        if self.watcher:
            self.watcher(spikes, self.fc2, False, spikes[..., :0])
        return spikes

    def _norm(self, channels: int) -> BNTT:
        arch = self.spec.architecture
        return BNTT(arch.steps, channels, (FIRST_SHIFT if arch.shift else None) if arch.spiking else 0.0)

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
        out = self._compute(x, synapse, norm, pool)
        if self.watcher:
            self.watcher(x, synapse, pool, out)
        return out

    def _compute(self, x: Spikes, synapse: Conv | Dense, norm: BNTT, pool: bool) -> Spikes:
        return spiking_layer(x, synapse, norm, self.neuron, pool, self.engine, self.low_memory)


class _Layer(nn.Module):
    def __init__(self, synapse: Conv | Dense, norm: BNTT, pool: bool, compute: Callable[..., Spikes]) -> None:
        super().__init__()
        self.synapse, self.norm, self.pool, self.compute = synapse, norm, pool, compute

    def forward(self, x: Spikes) -> Spikes:
        return self.compute(x, self.synapse, self.norm, self.pool)
