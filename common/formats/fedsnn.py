"""Reading a checkpoint of FedSNN's SNN_VGG9_BNTT (Venkatesha et al. 2021).

It keeps one batch norm for each step (bntt1.0.weight, bntt1.1.weight, ...), which become the rows of one
tensor here. It does not store the leak or the class names.
"""

import math
from pathlib import Path

import numpy as np

from fedspike.common.config.schema import Architecture
from fedspike.common.errors import InputError, some
from fedspike.common.formats.model_file import SavedModel, fitted
from fedspike.common.formats.state_dict import read_state_dict
from fedspike.common.snn.layers.records import layers_in
from fedspike.common.snn.models.vgg import VGG9
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import Arrays

NORMS = (*(f"bntt{number}" for number in range(1, 8)), "bntt_fc")
SYNAPSES = (*(f"conv{number}" for number in range(1, 8)), "fc1", "fc2")


def read_fedsnn(path: Path, leak: float = 0.95, image_size: int | None = None) -> SavedModel:
    found = read_state_dict(path)
    try:
        return _convert(found, leak, image_size)
    except KeyError as error:
        problem = f"{error.args[0]} is missing"
    except (ValueError, IndexError, ZeroDivisionError) as error:
        problem = str(error).splitlines()[0]
    raise InputError(f"{path} is not a checkpoint of FedSNN's SNN_VGG9_BNTT: {problem}.")


def _convert(found: Arrays, leak: float, image_size: int | None) -> SavedModel:
    arrays = {f"{name}.weight": found.pop(f"{name}.weight") for name in SYNAPSES}
    steps = max(1, sum(name.startswith("bntt1.") and name.endswith(".weight") for name in found))
    shift = "bntt1.0.bias" in found
    for norm in NORMS:
        for part in ("weight", "running_mean", "running_var", *(["bias"] if shift else [])):
            arrays[f"{norm}.{part}"] = np.stack([found.pop(f"{norm}.{step}.{part}") for step in range(steps)])
        # FedSNN's averaging and noise turn the counters into floats.
        counters = [found.pop(f"{norm}.{step}.num_batches_tracked", 0) for step in range(steps)]
        batches = max(0, round(float(np.nan_to_num(counters[0]))))
        arrays[f"{norm}.num_batches_tracked"] = np.array(batches, np.int64)
        if (arrays[f"{norm}.running_var"] < 0).any():
            raise ValueError(f"{norm} has a negative variance")
    if found:
        raise ValueError(f"it also has {some(found, 3)}")

    last_channels = len(arrays["conv7.weight"])
    side = image_size or 8 * math.isqrt(arrays["fc1.weight"].shape[1] // last_channels)
    width = last_channels / layers_in(VGG9.layers)[-2].outputs
    spec = ModelSpec(
        architecture=Architecture(width=width, timesteps=steps, leak=leak, shift=shift),
        image_shape=(arrays["conv1.weight"].shape[1], side, side),
        classes=tuple(str(number) for number in range(len(arrays["fc2.weight"]))),
    )
    return SavedModel(spec, fitted(arrays, spec))
