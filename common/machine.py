"""What this machine can hold, the limits of a container, job or slice included, and what training asks of it."""

import ctypes
import functools
import os
import platform
from contextlib import suppress
from pathlib import Path, PurePath

import psutil

from fedspike.common.errors import InputError
from fedspike.common.snn.layers.records import Footprint
from fedspike.common.snn.models.description import description_of, records_of, without_kernels
from fedspike.common.snn.spec import ModelSpec

CGROUP, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
PROCESS_BYTES = 800 * 2**20  # Python with torch, Numba and Flower loaded
# Peak bytes of a training step for each neuron, step and image, rounded up from `fedspike bench`.
BYTES_PER_ACTIVATION = {"fused": 5, "low memory": 3, "reference": 24}
COPIES_OF_SAVED = 2.5  # of what autograd keeps; the peak is 1.4 times that for ResNet-18, and 2.2 for SpikingJelly
COPIES_OF_WEIGHTS = 10  # received, local, gradient, momentum, delta, noise, and their encoded forms


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    quotas = ([number for name in files for number in _numbers(group / name)] for group in _cgroups("cpu"))
    return max(1, min([usable, *(quota[0] // quota[1] for quota in quotas if len(quota) == 2)]))


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *_memory_limit()])


def free_memory() -> int:
    ours = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - ours for limit in _memory_limit())])


def training_bytes(spec: ModelSpec, batch_size: int, engine: str, low_memory: bool = False) -> int:
    """An estimate of the peak memory of a process that trains this model on a CPU."""
    is_plain = engine == "reference" or without_kernels(spec.architecture, spec.neuron, spec.surrogate)
    kind = "reference" if is_plain else "low memory" if low_memory else "fused"
    if description := description_of(spec.architecture.name):
        activations, saved_bytes, parameters = Footprint.of(records_of(description, spec), spec.architecture.steps)
    else:
        from fedspike.common.snn.models.footprint import footprint  # its file has loaded torch already

        activations, saved_bytes, parameters = footprint(spec)
    each = BYTES_PER_ACTIVATION[kind] + spec.activation_bits // 8
    an_image = each * activations + round(COPIES_OF_SAVED * saved_bytes)
    return PROCESS_BYTES + an_image * batch_size + 4 * COPIES_OF_WEIGHTS * parameters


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
    files = "memory.max", "memory.high", "memory.limit_in_bytes"
    return [limit for group in _cgroups("memory") for name in files for limit in _numbers(group / name)]


def _cgroups(controller: str) -> list[Path]:
    """This process's own and all above it, since each one's limit holds. A container may see only the top."""
    groups = [CGROUP, CGROUP / controller]
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names none
                inner = PurePath(name.lstrip("/"))
                groups += [CGROUP / (controller if controllers else "") / own for own in (inner, *inner.parents)]
    return groups


def _numbers(file: Path) -> list[int]:
    """The numbers in a cgroup file. No limit is written "max" or -1, and gives none."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
