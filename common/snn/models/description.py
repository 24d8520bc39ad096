"""A built-in network: its records at a width of 1, which a spec fits to its data and its settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from fedspike.common import plugins
from fedspike.common.config.schema import Architecture, Config, NeuronConfig, SurrogateConfig
from fedspike.common.snn.layers.records import Layer, Linear, Record, Records, layers_in

if TYPE_CHECKING:
    from fedspike.common.snn.spec import ModelSpec  # checking a config must not load NumPy

READOUT = Linear(0, name="fc2", norm=None, neuron=None, prefixes=("fc2", "", "readout"))


class Description:
    layers: ClassVar[Sequence[Record]]
    readout: ClassVar[Layer] = READOUT
    surrogate: ClassVar[str] = "triangle"


def numbered(convs: Sequence[Layer], norm: str, neuron: str) -> list[Record]:
    """As conv1, conv2 and so on, whose norms and neurons have the same numbers."""
    return [
        replace(conv, name=f"conv{number}", prefixes=(f"conv{number}", f"{norm}{number}", f"{neuron}{number}"))
        for number, conv in enumerate(convs, start=1)
    ]


def description_of(name: str) -> type[Description] | None:
    """None for a user's model."""
    kind = plugins.find("model", name)
    return kind if isinstance(kind, type) and issubclass(kind, Description) else None


def usual_layers(name: str) -> list[Layer]:
    """A built-in network's hidden layers, before any setting."""
    return layers_in(kind.layers) if (kind := description_of(name)) else []


def usual_neuron(config: Config) -> str | None:
    usual = (layer.neuron for layer in usual_layers(config.model.name))
    return chosen("neuron", config.neuron) or next(usual, None)


def records_of(description: type[Description], spec: "ModelSpec") -> Records:
    """Pools round down, and stop once a side is a single pixel."""
    found: list[Record] = []
    for record in description.layers:
        record = replace(record, takes=found[-record.fed_by[0]].gives if found else spec.frame)
        if isinstance(record, Layer):
            outputs = max(1, round(record.outputs * spec.architecture.width))
            pool = record.pool if min(record.neurons[1:], default=1) >= 2 else None
            record = as_set(replace(record, outputs=outputs, pool=pool), spec)
        found.append(record)
    readout = description.readout if spec.architecture.has_spikes else READOUT
    return (*found, replace(readout, outputs=len(spec.classes), takes=found[-1].gives))


def chosen(kind: str, section: NeuronConfig | SurrogateConfig) -> str | None:
    """The name of a built-in, or "own"."""
    is_built_in = section.name in plugins.BUILT_IN[kind] and not plugins.is_own(kind, section.name)
    return section.name if is_built_in or section.name is None else "own"


def as_set(layer: Layer, spec: "ModelSpec") -> Layer:
    """With the norm and the neurons that the settings ask for."""
    arch = spec.architecture
    norm = arch.norm if arch.has_spikes or spec.signal else "shared"
    neuron = chosen("neuron", spec.neuron) or layer.neuron if arch.has_spikes else "relu"
    return replace(layer, norm=norm if layer.norm == "per-step" else layer.norm, neuron=neuron)


def without_kernels(arch: Architecture, neuron: NeuronConfig, surrogate: SurrogateConfig) -> str:
    """Why no fast engine trains this network, if so."""
    if not arch.has_spikes:
        return "an ANN has no spiking layers"
    if chosen("surrogate", surrogate) == "own":
        return f"there are no kernels for the surrogate {surrogate.name}"
    layers = usual_layers(arch.name) or [Linear(1)]
    if not all(replace(layer, neuron=chosen("neuron", neuron) or layer.neuron).has_kernels for layer in layers):
        return f"there are no kernels for the neuron {neuron.name} in {arch.name}"
    return ""
