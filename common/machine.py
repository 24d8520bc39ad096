"""What this machine can hold, a container's limits included, and what training asks of it."""

import ctypes
import functools
import os
import platform
from pathlib import Path

import psutil

from fedspike.common.errors import InputError
from fedspike.common.snn.spec import ModelSpec

CGROUP = Path("/sys/fs/cgroup")
PROCESS_BYTES = 800 * 2**20  # Python with torch, Numba and Flower loaded
# Peak bytes of a training step for each neuron, step and image, rounded up from `fedspike bench`.
BYTES_PER_ACTIVATION = {"fused": 5, "low memory": 3, "reference": 24}
COPIES_OF_WEIGHTS = 10  # received, local, gradient, momentum, delta, noise, and their encoded forms


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    return max(1, min(usable, quota[0] // quota[1])) if len(quota) == 2 else usable


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *_memory_limit()])


def free_memory() -> int:
    ours = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - ours for limit in _memory_limit())])


def training_bytes(spec: ModelSpec, batch_size: int, engine: str, low_memory: bool = False) -> int:
    """An estimate of the peak memory of a process that trains this model on a CPU."""
    kind = "reference" if engine == "reference" else "low memory" if low_memory else "fused"
    activations = BYTES_PER_ACTIVATION[kind] * spec.activations * batch_size
    return PROCESS_BYTES + activations + 4 * COPIES_OF_WEIGHTS * spec.synapses


def check_fits(spec: ModelSpec, batch_size: int, engine: str, low_memory: bool = False) -> None:
    spared = PROCESS_BYTES // 2  # by a CPU build of torch
    needed = training_bytes(spec, batch_size, engine, low_memory) - spared
    if needed > total_memory():
        raise InputError(
            f"Training this model needs about {needed / 2**30:,.1f} GiB, and this machine has "
            f"{total_memory() / 2**30:.1f}. Lower model.width, model.timesteps, train.batch_size or data.image_size"
            + ("." if low_memory else ", or try runtime.low_memory=true (on a device, --low-memory).")
        )


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc reuse the buffers of one training step for the next.

    By default it hands large ones back to the kernel, which must fault them in again at every step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def _memory_limit() -> list[int]:
    return _numbers("memory.max") or _numbers("memory/memory.limit_in_bytes")


def _numbers(name: str) -> list[int]:
    """The numbers in a cgroup file. No limit is written "max" or -1, and gives none."""
    try:
        return [int(word) for word in (CGROUP / name).read_text().split() if word.isdigit()]
    except OSError:
        return []
