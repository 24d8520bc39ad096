"""A client with classes of its own. It trains a readout for those alone, and their names never leave it."""

from dataclasses import dataclass, replace

import numpy as np

from fedspike.common.data.dataset import Samples
from fedspike.common.formats.class_rows import class_axes, with_known_rows
from fedspike.common.formats.personal_model import classes_in, with_classes
from fedspike.common.plugins.client_side import LOCAL
from fedspike.common.snn.models.from_spec import make_network
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.snn.state import outline_of
from fedspike.common.tensors import Arrays, part, prefixed
from fedspike.common.wire.update import Update


@dataclass(frozen=True)
class SharedTask:
    """The usual case, in which every client has the server's classes."""

    spec: ModelSpec

    def relabelled(self, samples: Samples) -> Samples:
        return samples

    def memory(self, memory: Arrays) -> Arrays:
        return memory

    def marked(self, update: Update) -> Update:
        return update


@dataclass(frozen=True)
class OwnTask(SharedTask):
    names: tuple[str, ...]  # of the labels in its data

    @classmethod
    def of(cls, spec: ModelSpec, shard: Samples) -> "OwnTask":
        held = tuple(spec.classes[label] for label in np.unique(shard.labels))
        return cls(spec.model_copy(update={"classes": held}), spec.classes)

    def relabelled(self, samples: Samples) -> Samples:
        """Less those of classes that it has not trained on."""
        index = {name: number for number, name in enumerate(self.spec.classes)}
        found = replace(samples, labels=np.array([index.get(name, -1) for name in self.names])[samples.labels])
        return found[found.labels >= 0]

    def memory(self, memory: Arrays) -> Arrays:
        """Each class keeps its row of the readout, and a new one starts from zero."""
        before, zeros = classes_in(memory), outline_of(make_network(self.spec)).arrays
        places = {place: before.index(name) for place, name in enumerate(self.spec.classes) if name in before}
        rows = with_known_rows(zeros, zeros | part(memory, LOCAL), class_axes(self.spec), places)
        return memory | prefixed(LOCAL, rows)

    def marked(self, update: Update) -> Update:
        return replace(update, memory=with_classes(update.memory, self.spec.classes))
