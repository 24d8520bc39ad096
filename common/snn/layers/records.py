"""A network as data: frozen records in the order in which they run, of which the last is the readout.

The first is fed by the coded input. A shape is that of one sample at one step. Nothing here needs torch.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Record:
    fed_by: tuple[int, ...] = (1,)  # how many places back
    takes: Shape = ()

    @property
    def gives(self) -> Shape:
        return self.takes

    @property
    def activations(self) -> int:
        """The values that a step leaves for the backward pass."""
        return 0


@dataclass(frozen=True)
class Layer(Record):
    """Synapses, a batch norm, neurons, and a 2×2 pool of their spikes."""

    outputs: int
    _: KW_ONLY
    name: str = ""
    kernel: int = 1
    norm: Literal["per-step", "shared", "warming"] | None = "per-step"
    neuron: str | None = "lif"  # a key of `neurons.BUILT_IN`, or "own" for the plug-in that the spec names
    pool: Literal["average", "max"] | None = None
    prefixes: tuple[str, str, str] | None = None

    @property
    def places(self) -> tuple[str, str, str]:
        """The names of the modules that hold the synapses' tensors, the norm's and the neurons'."""
        return self.prefixes or (f"{self.name}.synapse", f"{self.name}.norm", f"{self.name}.neuron")

    @property
    def inputs(self) -> int:
        return math.prod(self.takes)

    @property
    def neurons(self) -> Shape:
        return (self.outputs,)

    @property
    def gives(self) -> Shape:
        return (self.outputs, *(side // 2 if self.pool else side for side in self.neurons[1:]))

    @property
    def activations(self) -> int:
        return math.prod(self.neurons)

    @property
    def weights(self) -> int:
        """From its inputs."""
        return self.inputs * self.outputs * self.kernel

    @property
    def feedback(self) -> int:
        """The weights among its own neurons."""
        return 0

    @property
    def has_kernels(self) -> bool:
        return self.neuron in ("lif", "plif")


@dataclass(frozen=True)
class Linear(Layer):
    """It flattens its input."""


@dataclass(frozen=True, kw_only=True)
class Conv(Layer):
    """Over space, padded with (kernel − 1) // 2 zeros. A plain row of channels is a single pixel."""

    kernel: int = 3
    stride: int = 1

    @property
    def inputs(self) -> int:
        return self.takes[0]

    @property
    def neurons(self) -> Shape:
        sides = self.takes[1:] or (1, 1)
        return (self.outputs, *((side + self.kernel % 2 - 2) // self.stride + 1 for side in sides))

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs * self.kernel**2


@dataclass(frozen=True, kw_only=True)
class OverTime(Layer):
    """A convolution over this step and earlier ones. The neurons of a recurrent layer also hear each other."""

    dilation: int = 1
    recurrent: bool = False
    norm: Literal["shared"] = "shared"

    @property
    def activations(self) -> int:
        return (8 if self.recurrent else 4) * self.outputs  # its kernels keep floats, and not bits

    @property
    def feedback(self) -> int:
        return self.outputs**2 * self.recurrent

    @property
    def has_kernels(self) -> bool:
        return self.neuron == ("adaptive" if self.recurrent else "lif")


class Sum(Record):
    """Of the outputs that feed it."""


class MeanOverSpace(Record):
    @property
    def gives(self) -> Shape:
        return self.takes[:1]


class Opaque(Record):
    """A user's code that could not be traced. It runs in torch, and hooks count what it does."""

    @property
    def activations(self) -> int:
        return 256 * math.prod(self.takes[1:])  # a guess: as many for each pixel as VGG9 has


Records = tuple[Record, ...]


def layers_in(records: Sequence[Record]) -> list[Layer]:
    return [record for record in records if isinstance(record, Layer)]


class Footprint(NamedTuple):
    activations: int  # of a sample in fedspike's own layers: neurons times steps
    saved_bytes: int  # that autograd keeps of a sample everywhere else
    parameters: int

    @classmethod
    def of(cls, records: Records, steps: int) -> "Footprint":
        weights = sum(layer.weights + layer.feedback for layer in layers_in(records))
        return cls(steps * sum(record.activations for record in records[:-1]), 0, weights)
