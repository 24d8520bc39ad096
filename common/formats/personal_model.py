"""A client's personal model: the global one, with the tensors, classes and label shares in the client's memory."""

import json

import numpy as np

from fedspike.common.formats.model_file import SavedModel
from fedspike.common.plugins.client_side import LABEL_SHIFT, LOCAL, personal
from fedspike.common.tensors import Arrays, part

CLASSES = "classes"  # in the memory of a client with classes of its own, as the bytes of JSON


def personal_model(model: SavedModel, memory: Arrays) -> SavedModel:
    """It is not whole if the client has never trained. A temperature that was fitted to the global model is dropped."""
    if not (own := part(memory, LOCAL)):
        return model
    spec = model.spec.model_copy(update={"classes": classes_in(memory) or model.spec.classes, "temperature": 1.0})
    state = personal(model.state, memory)
    return SavedModel(spec.shifted(memory.get(LABEL_SHIFT, ())), state, model.dataset, model.local.difference(own))


def classes_in(memory: Arrays) -> tuple[str, ...]:
    return tuple(json.loads(memory[CLASSES].tobytes())) if CLASSES in memory else ()


def with_classes(memory: Arrays, classes: tuple[str, ...]) -> Arrays:
    return memory | {CLASSES: np.frombuffer(json.dumps(classes).encode(), np.uint8)}
