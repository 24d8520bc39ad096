"""The model on its way down, in 16 bits a weight if compression.download asks for that."""

import numpy as np

from fedspike.common.tensors import Arrays, ModelState


def narrowed(model: ModelState, download: str) -> Arrays:
    """For sending. Running statistics, and a tensor with a value past float16's range, stay as they are."""
    if download == "float32":
        return model.arrays
    most = np.finfo(np.float16).max
    fitting = {name: array for name, array in model.weights.items() if np.abs(array).max() <= most}
    return model.arrays | {name: array.astype(np.float16) for name, array in fitting.items()}


def widened(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()}
