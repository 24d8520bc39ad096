"""From a layer's record to the modules that hold its tensors, and to its neurons."""

from typing import NamedTuple

from torch import nn

from fedspike.common import plugins
from fedspike.common.config.parts import settings_of
from fedspike.common.config.schema import FIRST_SHIFT
from fedspike.common.snn.layers import records
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.neurons import BUILT_IN, Cell
from fedspike.common.snn.layers.norms import BNTT, BatchNorm, TimeNorm, WarmingNorm
from fedspike.common.snn.layers.synapses import Conv, Dense, Temporal, Weighted
from fedspike.common.snn.spec import ModelSpec


class Modules(NamedTuple):
    """In the order of the record's `places`."""

    synapse: Weighted
    norm: BatchNorm | None
    learned: "Learned | None"


class Learned(nn.Module):
    """What a layer's neurons learn."""


def modules_for(layer: records.Layer, spec: ModelSpec) -> Modules:
    learned = Learned()
    if layer.neuron:
        for name, first in neurons_of(layer, spec, Neuron(), None).learned(layer.outputs).items():
            learned.register_parameter(name, nn.Parameter(first))
    return Modules(_synapse(layer), _norm(layer, spec), learned if learned._parameters else None)


def neurons_of(layer: records.Layer, spec: ModelSpec, usual: Neuron, learned: Learned | None) -> Cell:
    if layer.neuron == "own":
        cell = plugins.find("neuron", str(spec.neuron.name))(settings_of("neuron", spec.neuron), usual)
    else:
        cell = BUILT_IN[str(layer.neuron)](None, usual)
    vars(cell).update(learned._parameters if learned else {})
    return cell


def _synapse(layer: records.Layer) -> Weighted:
    if isinstance(layer, records.Conv):
        return Conv(layer.inputs, layer.outputs, layer.kernel, layer.stride)
    if isinstance(layer, records.OverTime):
        return Temporal(layer.inputs, layer.outputs, layer.kernel, layer.dilation, layer.recurrent)
    return Dense(layer.inputs, layer.outputs)


def _norm(layer: records.Layer, spec: ModelSpec) -> BatchNorm | None:
    arch = spec.architecture
    if layer.norm in (None, "warming"):
        return WarmingNorm((layer.outputs,), 0.0) if layer.norm else None
    shift = (FIRST_SHIFT if arch.shift else None) if arch.has_spikes else 0.0
    return (TimeNorm if layer.norm == "shared" else BNTT)(arch.steps, layer.outputs, shift)
