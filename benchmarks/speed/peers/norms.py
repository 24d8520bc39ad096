"""Our [T, C] batch norm as one torch module for each step."""

from typing import Any

import torch

from fedspike.common.snn.layers.norms import BNTT


@torch.no_grad()
def copy_norms(ours: BNTT, theirs: Any) -> Any:
    """`theirs` is a list of them, without a shift."""
    for step, norm in enumerate(theirs):
        for name in ("weight", "running_mean", "running_var"):
            getattr(norm, name).copy_(getattr(ours, name)[step])
    return theirs
