"""What every network shares: input coding, spiking layers on an engine, and a linear readout."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from fedspike.common.config.parts import settings_of
from fedspike.common.config.schema import FIRST_SHIFT
from fedspike.common.errors import InputError
from fedspike.common.snn import encoders
from fedspike.common.snn.carry import carried
from fedspike.common.snn.dropout import Masks
from fedspike.common.snn.engines import ENGINES, spiking_layer
from fedspike.common.snn.layers import BNTT, Conv, Dense, Spikes, Synapse, TimeNorm, Weighted, dense
from fedspike.common.snn.neuron import Neuron
from fedspike.common.snn.spec import ModelSpec

PIECE_BITS = 2**28  # of spikes in a piece of a batch at inference, as the fused engine keeps them

Watcher = Callable[[Spikes, nn.Module, bool, Spikes], None]  # a layer's input, synapse, pool and output

# Not arguments, because a user's `features` passes only spikes from layer to layer.
_masks: ContextVar[Masks | None] = ContextVar("masks", default=None)
_coded: ContextVar[tuple[Tensor | None, int]] = ContextVar("coded", default=(None, 1))  # the input, and T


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
        to_zero = arch.reset == "zero"
        self.neuron = Neuron(arch.leak, to_zero, arch.surrogate_height, threshold=arch.threshold, burst=arch.burst)
        self.settings = settings_of("model", arch)
        self.watcher: Watcher | None = None
        self.after_layer: Callable[[nn.Module, Spikes], Spikes] | None = None  # replaces a layer's output
        features = self.build()
        self._check_names()
        self.fc2 = self._make_fc2(features)

    @functools.cached_property
    def timesteps(self) -> int:
        return self.spec.architecture.steps

    @property
    def _steps_at_hand(self) -> int:
        return (carry.stretch or 1) if (carry := carried.get()) else self.spec.architecture.steps

    def build(self) -> int:
        """Make the layers, and return how many features the last one has."""
        raise NotImplementedError("a model needs a `build` method")

    def features(self, x: Spikes) -> Spikes:
        """From the coded input, [T or 1, B, ...], to the last hidden layer's spikes, [T, B, features]."""
        raise NotImplementedError("a model needs a `features` method")

    def conv(self, inputs: int, outputs: int, pool: bool = False, *, kernel: int = 3, stride: int = 1) -> nn.Module:
        """A convolution, batch norm through time and neurons; with `pool`, a 2×2 average of the spikes."""
        return Layer(Conv(inputs, outputs, kernel, stride), self._norm(outputs), pool, self._layer)

    def linear(self, inputs: int, outputs: int) -> nn.Module:
        """The same with a linear map, which flattens its input."""
        return Layer(Dense(inputs, outputs), self._norm(outputs), False, self._layer)

    def hidden_synapses(self) -> dict[Weighted, str]:
        """Those of all layers but the readout, in the order in which they were made, with the layers' names."""
        named = ((module, name.removesuffix(".synapse")) for name, module in self.named_modules())
        return {module: name for module, name in named if isinstance(module, Weighted) and module is not self.fc2}

    def initialise(self, gain: float, generator: torch.Generator) -> None:
        for module in self.modules():
            if isinstance(module, Weighted):
                nn.init.xavier_uniform_(module.weight, gain, generator)

    def forward(self, images: Tensor) -> Tensor:
        """Images [B, C, H, W] in [−1, 1], or signals [B, T, ...], to the logits of the prediction, [B, classes]."""
        if self.training or torch.is_grad_enabled() or images.shape[1:] != self.image_shape:
            return self._logits(images)
        bits = self.spec.activations * self.spec.activation_bits
        pieces = images.split(max(1, PIECE_BITS // bits))  # so memory does not grow with T
        return torch.cat([self._logits(piece) for piece in pieces])

    def opinions_on(self, images: Tensor) -> Tensor:
        """The logits of each pass and step that the prediction draws on, [passes, steps, B, classes]."""
        return torch.stack([self._pass(images, turn, mean=False) for turn in range(self.spec.architecture.passes)])

    def combine_opinions(self, opinions: Tensor) -> Tensor:
        """Passes are averaged as probabilities, and so are steps if the prediction is `mean-probabilities`."""
        if self.spec.architecture.prediction != "mean-probabilities":
            opinions = opinions.mean(1, keepdim=True)
        votes, temperature = opinions.flatten(0, 1), self.spec.temperature
        if len(votes) == 1 and self.spec.architecture.prediction != "mean-probabilities":
            return votes[0] / temperature
        return log_mean(votes) if temperature == 1 else (log_mean(votes) / temperature).log_softmax(1)

    @contextmanager
    def masks_of_pass(self, images: Tensor, generator: torch.Generator | None = None, turn: int = 0) -> Iterator[None]:
        """Within this, `hidden` and `read_out_steps` use one pass's dropout masks."""
        arch = self.spec.architecture
        if not (arch.dropout if self.training else arch.drops_at_inference):
            yield
            return
        keyed = not (self.training or encoders.supplied.get())
        keys = encoders.contents(encoders.standardised(images, self.spec.signal)) if keyed else None
        token = _masks.set(Masks(self.spec, generator, keys, turn))
        try:
            yield
        finally:
            _masks.reset(token)

    def hidden(self, images: Tensor, generator: torch.Generator | None = None, turn: int = 0) -> Tensor:
        """The last hidden layer's spikes, [T, B, features]. `generator` feeds Poisson input in training."""
        signal = self.spec.signal
        shape = (self._steps_at_hand, *self.image_shape[1:]) if signal and carried.get() else self.image_shape
        if images.shape[1:] != shape or not images.is_floating_point():
            what, scaled = (signal.kind, "") if signal else ("images", ", scaled to [-1, 1]")
            raise InputError(
                f"This model takes float {what} of shape [B, {', '.join(map(str, self.image_shape))}]{scaled}, "
                f"but got {images.dtype} of shape {list(images.shape)}."
            )
        coded = self._encode(encoders.standardised(images.to(next(self.parameters()).dtype), signal), generator, turn)
        token = _coded.set((coded, self._steps_at_hand))
        try:
            return dense(self.features(coded))
        finally:
            _coded.reset(token)

    def read_out_steps(self, z: Tensor, mean: bool = False) -> Tensor:
        """Each step's logits, [T, B, classes], or with `mean` their mean, [1, B, classes]."""
        arriving, scaled, synapse = self._thinned(z, self.fc2)
        if self.watcher:
            self.watcher(arriving, self.fc2, False, z[..., :0])
        if mean and synapse is self.fc2:
            return synapse(dense(scaled).sum(0, keepdim=True) / len(z))  # a mean's gradient would fill all steps
        return synapse(scaled).mean(0, keepdim=True) if mean else synapse(scaled)

    def _logits(self, images: Tensor) -> Tensor:
        arch = self.spec.architecture
        mean = arch.prediction in (None, "mean-logits")
        return self.combine_opinions(torch.stack([self._pass(images, turn, mean) for turn in range(arch.passes)]))

    def _pass(self, images: Tensor, turn: int, mean: bool) -> Tensor:
        logits = self._each_step(images, turn, mean)
        return logits[-1:] if self.spec.architecture.prediction == "last-step" else logits

    def _each_step(self, images: Tensor, turn: int = 0, mean: bool = False) -> Tensor:
        with self.masks_of_pass(images, turn=turn):
            logits = self.read_out_steps(self.hidden(images, turn=turn), mean)
        return logits + logits.new_tensor(self.spec.label_shift) if self.spec.label_shift else logits

    def _check_names(self) -> None:
        """torch would keep a layer with a method's name, and call the method."""
        methods = {name for name in dir(Network) if callable(getattr(Network, name))}
        layers = {*self._modules, *self._parameters, *self._buffers}
        taken = layers & {*dir(Network), "fc2", "spec", "classes", "image_shape", "engine", "watcher", "after_layer"}
        if taken := taken | (vars(self).keys() & methods - {"conv", "linear"}):
            raise InputError(
                f"The model {self.spec.architecture.name} sets self.{min(taken)}, which fedspike.nn.Network uses "
                f"itself. Give it another name, such as self.my_{min(taken)}."
            )

    def _make_fc2(self, features: int) -> Dense:
        return Dense(features, len(self.classes))

    def _norm(self, channels: int) -> BNTT:
        arch = self.spec.architecture
        kind = TimeNorm if arch.norm == "shared" and arch.spiking else BNTT
        return kind(arch.steps, channels, (FIRST_SHIFT if arch.shift else None) if arch.spiking else 0.0)

    def _encode(self, images: Tensor, generator: torch.Generator | None, turn: int = 0) -> Tensor:
        arch = self.spec.architecture
        if self.spec.signal:
            return images.transpose(0, 1)[: arch.steps]
        if not arch.spiking or arch.encoding == "direct":
            return images.unsqueeze(0)
        if arch.encoding == "retina":
            return encoders.retina(images).unsqueeze(0)
        if self.training:
            draws = torch.rand((arch.steps, *images.shape), generator=generator, device=images.device)
        elif source := encoders.supplied.get():
            draws = source("input", turn, images)
        elif carry := carried.get():
            draws = encoders.keyed_draws(images, int(carry.step) + 1, self.spec.seed, turn)[-1:]
        else:
            draws = encoders.keyed_draws(images, arch.steps, self.spec.seed, turn)
        return encoders.poisson(images, draws, signed=arch.encoding == "poisson")

    def _layer(self, x: Spikes, synapse: Conv | Dense, norm: BNTT, pool: bool) -> Spikes:
        return self._through(x, synapse, lambda x, synapse: self._compute(x, synapse, norm, pool), pool)

    def _through(
        self, x: Spikes, synapse: Weighted, fire: Callable[[Spikes, Synapse], Spikes], pool: bool = False
    ) -> Spikes:
        """Dropout, the layer itself, the watcher, and what comes after a layer."""
        if isinstance(synapse, Conv) and isinstance(x, Tensor) and x.dim() == 3:
            x = x[..., None, None]
        arriving, scaled, used = self._thinned(x, synapse)
        out = fire(scaled, used)
        if self.watcher:
            self.watcher(arriving, synapse, pool, out)
        return self.after_layer(synapse, out) if self.after_layer else out

    def _thinned(self, x: Spikes, synapse: Weighted) -> tuple[Spikes, Spikes, Synapse]:
        masks = _masks.get() if self.spec.architecture.dropout else None
        return masks.thin(x, synapse) if masks else (x, x, synapse)

    def _compute(self, x: Spikes, synapse: Synapse, norm: BNTT, pool: bool) -> Spikes:
        return spiking_layer(x, synapse, norm, self.neuron, pool, self.engine, self.low_memory)


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def every_step(x: Spikes) -> Tensor:
    """As an ordinary tensor, [T, B, ...]. Direct input, which the fast layers compute once, is given for each step."""
    coded, steps = _coded.get()
    return dense(x).expand(steps, *coded.shape[1:]).contiguous() if x is coded else dense(x)


def log_mean(logits: Tensor) -> Tensor:
    """From [N, B, classes], the log of the mean of the N sets of probabilities."""
    return logits.log_softmax(2).logsumexp(0) - math.log(len(logits))


class Layer(nn.Module):
    def __init__(self, synapse: Conv | Dense, norm: BNTT, pool: bool, compute: Callable[..., Spikes]) -> None:
        super().__init__()
        self.synapse, self.norm, self.pool, self.compute = synapse, norm, pool, compute

    def forward(self, x: Spikes) -> Spikes:
        return self.compute(x, self.synapse, self.norm, self.pool)
