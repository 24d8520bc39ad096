"""Mixed precision on a CPU: products of bfloat16, and all else in float32.

AVX-512's bfloat16 doubles a product's pace. Only Intel's matrix units (AMX) also beat Winograd at a 3×3 convolution.
"""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch

ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18  # from Linux's asm/prctl.h and its notes on XSTATE

in_use: ContextVar[bool] = ContextVar("mixed", default=False)


@functools.cache
def _has(flag: str) -> bool:
    return sys.platform == "linux" and flag in Path("/proc/cpuinfo").read_text().split()


def is_available() -> bool:
    return _has("avx512_bf16") or _has("amx_bf16")


@functools.cache
def has_tiles() -> bool:
    """Whether Numba compiles for the matrix units. Linux lets a process use them once it has asked."""
    from fedspike.common.snn.fused.simd import FEATURES

    if sys.platform != "linux" or not {"+amx-tile", "+amx-bf16"} <= set(FEATURES.split(",")):
        return False
    return ctypes.CDLL(None).syscall(*map(ctypes.c_long, (ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA))) == 0


@contextmanager
def precision(device: torch.device, mixed: bool) -> Iterator[None]:
    """On a GPU it is torch's autocast."""
    token = in_use.set(mixed and device.type == "cpu")
    try:
        with torch.autocast(device.type, torch.bfloat16, mixed and device.type == "cuda"):
            yield
    finally:
        in_use.reset(token)
