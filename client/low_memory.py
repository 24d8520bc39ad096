"""Keeping a device's memory small. It stays joined for months beside other programs, and trains only now and then."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fedspike.common.fast_imports import loading

# Numba and httpx load these if they can, for matrix products, C callbacks and a command line that we never use.
UNUSED = ("scipy.linalg", "cffi", "httpx._main")
ARENA_MAX = -8  # from malloc.h


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def loading_little() -> Iterator[None]:
    """Around the first import of the node and of the kernels. Afterwards anything can be imported as usual."""
    if libc := _glibc():
        libc.mallopt(ARENA_MAX, 1)  # or each thread of a transfer keeps a heap of its own
    hidden = [name for name in UNUSED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with loading():
            yield
    finally:
        for name in hidden:
            del sys.modules[name]


def give_back() -> None:
    """What training has freed, which `machine.keep_freed_memory` holds on to for the next step."""
    gc.collect()
    if libc := _glibc():
        libc.malloc_trim(0)
