"""How a function becomes a kernel."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

Kernel = Callable[..., None]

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
