"""The device that computes, and whether it has products of bfloat16."""

import functools
import re
import sys
from pathlib import Path

import torch

from fedspike.common.errors import InputError


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and (not torch.cuda.is_available() or gpu_problem())):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("runtime.device is cuda, but torch finds no CUDA device here. Set it to auto or cpu.")
    if problem := gpu_problem():
        raise InputError(f"runtime.device is cuda, but {problem}. Install a build for it, or set runtime.device=cpu.")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    return torch.device("cuda")


def gpu_problem() -> str | None:
    """torch reports a GPU as available even if it has no code for it.

    Code for sm_XY runs on later GPUs of the same X, and PTX for compute_XY on any later one.
    """
    builds = re.findall(r"\b(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its targets otherwise
        return None
    major, minor = torch.cuda.get_device_capability()
    if any((int(x), int(y)) <= (major, minor) and (kind == "compute" or int(x) == major) for kind, x, y in builds):
        return None
    return f"torch {torch.__version__} has no code for this GPU, of compute capability {major}.{minor}"


@functools.cache
def has_mixed_precision(device: torch.device) -> bool:
    if device.type != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return sys.platform == "linux" and bool({"avx512_bf16", "amx_bf16"} & {*Path("/proc/cpuinfo").read_text().split()})
