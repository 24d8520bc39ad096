"""What the kernels share: compiling them, spreading them over threads, and their buffers."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

Kernel = Callable[..., None]


def kernel(function: Kernel) -> Kernel:
    """Compile on first use and keep the result on disk. No fast-math: each sum keeps its written order."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(**options)(function)


def over_batch(function: Kernel, batch: int, *args: Any, sums: tuple[int, ...] | None = None) -> np.ndarray:
    """Call function(first, last, *args) on one slice of the batch for each of torch's threads.

    With `sums`, each call also gets a float64 array of that shape to add to; their total is returned.
    """
    parts = max(1, min(torch.get_num_threads(), batch))
    partial = np.zeros((parts, *(sums or ())))
    calls = [
        (batch * part // parts, batch * (part + 1) // parts, *args, *([partial[part]] if sums else []))
        for part in range(parts)
    ]
    others = [_pool(os.getpid()).submit(function, *call) for call in calls[1:]]
    function(*calls[0])
    for future in others:
        future.result()
    return partial.sum(0)


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(max_workers=os.cpu_count())


def empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """NumPy asks Linux for huge pages and torch does not; at paper size, page faults cost seconds a step."""
    return torch.from_numpy(np.empty(shape, like.detach().numpy().dtype))
