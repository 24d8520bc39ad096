"""Spreading a kernel over threads."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

Result = TypeVar("Result")

WORTH_A_THREAD = 2**20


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
