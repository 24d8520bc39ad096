"""Whether the installed torch suits this machine. `doctor` runs it in a child process, which torch may crash."""

import json
import re
from importlib import metadata

import psutil

FOR_A_GPU = re.compile(r"(nvidia|cuda)[-_]|(pytorch[-_])?triton")
GPU_LIBRARY = re.compile(r"cuda|cudnn|cublas|cusparse|cufft|nccl|nvrtc")


def gpu_bytes() -> int:
    """On the disk: the packages that only a GPU uses, and such libraries inside torch's own."""
    total = 0
    for package in {own.name.lower(): own for own in metadata.distributions() if own.name}.values():
        if FOR_A_GPU.match(package.name.lower()):
            total += sum(file.size or 0 for file in package.files or ())
        elif package.name == "torch":
            libraries = (file for file in package.files or () if ".so" in file.suffixes)
            total += sum(file.size or 0 for file in libraries if GPU_LIBRARY.search(file.name))
    return total


def main() -> None:
    import torch

    resident = psutil.Process().memory_info().rss
    x = torch.ones(2, 8, 9, 9, requires_grad=True)
    (torch.conv2d(x, torch.ones(8, 8, 3, 3)).exp().flatten(1) @ torch.ones(392, 4)).sum().backward()
    unused = gpu_bytes() if torch.version.cuda and not torch.cuda.is_available() else None
    print(json.dumps({"version": torch.__version__, "resident": resident, "unused": unused}))
