"""What the kernels share: compiling them, spreading them over threads, and their buffers."""

import ctypes
import functools
import math
import os
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch

from fedspike.common.snn.engines.cpu.simd import LANES

Kernel = Callable[..., None]
Result = TypeVar("Result")

SINGLE, HALF = np.dtype(np.float32), np.dtype(np.int16)  # see simd.py
IN_TORCH: dict[np.dtype, torch.dtype] = {SINGLE: torch.float32, HALF: torch.bfloat16}
CACHE_LINE = 64
WORTH_A_THREAD = 2**20
_of_thread = threading.local()
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
# Kernels allocate nothing, so they can do without Numba's reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Kernel) -> Kernel:
    """Compile on first use and keep the result on disk. No fast-math: each sum keeps its written order."""
    # Numba notices a change to a kernel's own file only, not to what the kernel calls. The name covers that.
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(nogil=True, **_OPTIONS)(function)


def subroutine(function: Kernel) -> Kernel:
    """A function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A small function that is compiled into its callers."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def in_threads(function: Callable[[int, int], Result], count: int, work: float = math.inf) -> list[Result]:
    """function(first, last) on one slice of range(count) for each of torch's threads, in their order.

    `work` is about how many values it passes through the cache in all. A thread is not woken for too few.
    """
    parts = max(1, int(min(torch.get_num_threads(), count, work / WORTH_A_THREAD)))
    if parts == 1:
        return [function(0, count)]
    slices = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    others = [_pool(os.getpid()).submit(function, *bounds) for bounds in slices[1:]]
    return [function(*slices[0]), *(future.result() for future in others)]


def summed(function: Callable[[int, int], np.ndarray], count: int, work: float = math.inf) -> np.ndarray:
    """The total of `in_threads`."""
    total, *others = in_threads(function, count, work)
    for part in others:
        total += part
    return total


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(max_workers=os.cpu_count())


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
