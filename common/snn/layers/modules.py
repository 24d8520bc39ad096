"""From a layer's record to the modules that hold its tensors, and to its neurons."""

from typing import NamedTuple

import torch
from torch import nn

from fedspike.common import plugins
from fedspike.common.config.parts import settings_of
from fedspike.common.config.schema import FIRST_SHIFT
from fedspike.common.errors import InputError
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
        with plugins.blamed(who := f"The neuron {spec.neuron.name or layer.neuron}", InputError):
            cell = neurons_of(layer, spec, Neuron(), None)
            if any(isinstance(own, nn.Parameter | nn.Module) for own in (vars(type(cell)) | vars(cell)).values()):
                raise InputError(f"{who} holds a parameter or module that is never trained. Use its method `learned`.")
            for name, first in cell.learned(layer.outputs).items():
                learned.register_parameter(name, nn.Parameter(torch.as_tensor(first).float().clone()))
    return Modules(_synapse(layer), _norm(layer, spec), learned if learned._parameters else None)


def neurons_of(layer: records.Layer, spec: ModelSpec, usual: Neuron, learned: Learned | None) -> Cell:
    """In a convolution, a value for each channel is [channels, 1, 1], or it would be spread along the rows."""
    if layer.neuron == "own":
        cell = plugins.find("neuron", str(spec.neuron.name))(settings_of("neuron", spec.neuron), usual)
    else:
        cell = BUILT_IN[str(layer.neuron)](None, usual)
    for name, own in learned.named_parameters(recurse=False) if learned else ():
        is_row = isinstance(layer, records.Conv) and layer.outputs > 1 and own.shape == (layer.outputs,)
        vars(cell)[name] = own[:, None, None] if is_row else own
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
