"""What the kernels share: compiling them, spreading them over threads, and their buffers."""

import functools
import math
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from torch import Tensor

Kernel = Callable[..., None]
Result = TypeVar("Result")

CACHE_LINE = 64
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Kernel) -> Kernel:
    """Compile on first use and keep the result on disk. No fast-math: each sum keeps its written order."""
    # Numba notices a change to a kernel's own file only, not to what the kernel calls. The name covers that.
    function.__qualname__ += f"_{_SOURCES:08x}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A small function that is compiled into the kernels that call it."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def in_threads(function: Callable[[int, int], Result], count: int) -> list[Result]:
    """function(first, last) on one slice of range(count) for each of torch's threads, in their order."""
    parts = max(1, min(torch.get_num_threads(), count))
    slices = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    others = [_pool(os.getpid()).submit(function, *bounds) for bounds in slices[1:]]
    return [function(*slices[0]), *(future.result() for future in others)]


def over_batch(function: Kernel, batch: int, *args: Any) -> None:
    in_threads(lambda first, last: function(first, last, *args), batch)


def summed_over_batch(function: Kernel, batch: int, *args: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Each thread's call gets, as its last argument, a float64 array to add to. Returns their total."""

    def part(first: int, last: int) -> np.ndarray:
        sums = np.zeros(shape)
        function(first, last, *args, sums)
        return sums

    return functools.reduce(np.add, in_threads(part, batch))


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(max_workers=os.cpu_count())


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages and torch does not; at paper size, page faults cost seconds a step."""
    return torch.from_numpy(_aligned(shape, like.detach().numpy().dtype))


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    array = _aligned(shape, np.dtype(np.float32))
    array.fill(0)
    return array


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)
