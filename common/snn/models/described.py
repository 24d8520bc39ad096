"""The network that a description makes. It runs its records one after the other."""

from collections import deque

from torch import nn

from fedspike.common.snn.layers.modules import modules_for
from fedspike.common.snn.layers.records import Layer, Records, Sum, layers_in
from fedspike.common.snn.layers.spikes import Spikes, dense
from fedspike.common.snn.models.description import Description, records_of
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.passes import Pass
from fedspike.common.snn.spec import ModelSpec


class Described(Network):
    def __init__(self, description: type[Description], spec: ModelSpec, engine: str, low_memory: bool) -> None:
        self._records, self._usual_surrogate = records_of(description, spec), description.surrogate
        super().__init__(spec, engine, low_memory)

    @property
    def layer_records(self) -> Records:
        return self._records

    def hidden_records(self) -> list[Layer]:
        return layers_in(self._records[:-1])

    def _build_with_readout(self) -> None:
        *hidden, self._readout_record = layers_in(self._records)
        for layer in hidden:
            for place, module in zip(layer.places, modules_for(layer, self.spec), strict=True):
                self._put(place, module)
        synapse, _, learned = modules_for(self._readout_record, self.spec)
        self._put(self._readout_record.places[2], learned)  # noise is drawn in the order of the tensors
        self.fc2 = synapse

    def _put(self, place: str, module: nn.Module | None) -> None:
        if module is not None:
            *path, name = place.split(".")
            holder: nn.Module = self
            for part in path:
                if not hasattr(holder, part):
                    holder.add_module(part, nn.Module())
                holder = holder.get_submodule(part)
            holder.add_module(name, module)

    def _features_in(self, x: Spikes, run: Pass) -> Spikes:
        latest = deque([x], maxlen=max(back for record in self._records for back in record.fed_by))
        for record in self._records[:-1]:
            x, *others = (latest[-back] for back in record.fed_by)
            if isinstance(record, Layer):
                latest.append(self._through(record, self.modules_of(record), x, run))
            elif isinstance(record, Sum):
                latest.append(sum(map(dense, others), dense(x)))
            else:
                latest.append(dense(x).mean((3, 4)))
        return latest[-1]
