"""The arrays that kernels read and write."""

import ctypes
import math
import threading

import numpy as np
import torch

from fedspike.common.snn.engines.cpu.simd import LANES

SINGLE, HALF = np.dtype(np.float32), np.dtype(np.int16)  # see simd.py
IN_TORCH: dict[np.dtype, torch.dtype] = {SINGLE: torch.float32, HALF: torch.bfloat16}
CACHE_LINE = 64
_of_thread = threading.local()


def groups_of(channels: int) -> int:
    """Kernels see channels in whole vectors. The spare lanes hold zeros, and never fire."""
    return -(-channels // LANES)


def empty(*shape: int, dtype: np.dtype = SINGLE) -> np.ndarray:
    """Starts on a cache line. NumPy asks Linux for huge pages, which torch does not."""
    memory = np.empty(dtype.itemsize * math.prod(shape) + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % CACHE_LINE)


def zeros(*shape: int, dtype: np.dtype = SINGLE) -> np.ndarray:
    array = empty(*shape, dtype=dtype)
    array.fill(0)
    return array


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).contiguous().numpy()


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).view(IN_TORCH[array.dtype])


def scratch(name: str, *shape: int) -> np.ndarray:
    """This thread's buffer of that name, holding anything. Layer after layer finds it in the cache."""
    buffers = _of_thread.__dict__
    if name not in buffers or buffers[name].size < math.prod(shape):
        buffers[name] = zeros(*shape)
    return np.ndarray(shape, np.float32, buffers[name])
