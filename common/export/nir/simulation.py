"""A NIR graph run by NIR's own equations, to check an export."""

from typing import Any

import nir
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common.snn.spec import ModelSpec

DT = 1e-4  # seconds. snnTorch's importer takes this for granted


def simulated(graph: Any, spec: ModelSpec, samples: np.ndarray) -> np.ndarray:
    x, steps, following = torch.from_numpy(samples), spec.architecture.steps, dict(graph.edges)
    x = x.transpose(0, 1)[:steps] if spec.signal else x.expand(steps, *x.shape)
    name = "input"
    while (name := following[name]) != "output":
        node = graph.nodes[name]
        x = _fired(node, x) if isinstance(node, nir.LIF) else torch.stack([_mapped(node, step) for step in x])
    return x.mean(0).numpy()


def _fired(node: Any, currents: Tensor) -> Tensor:
    rate, r, threshold = map(torch.from_numpy, (DT / node.tau, node.r, node.v_threshold))
    v, spikes = torch.zeros(()), []
    for current in currents:
        v = v + rate * (r * current - v)
        spikes.append(v > threshold)
        v = v * ~spikes[-1]
    return torch.stack(spikes).float()


def _mapped(node: Any, x: Tensor) -> Tensor:
    if isinstance(node, nir.Flatten):
        return x.flatten(int(node.start_dim))
    if isinstance(node, nir.SumPool2d):
        return F.avg_pool2d(x, tuple(node.kernel_size), divisor_override=1)
    weight, bias = torch.from_numpy(node.weight), torch.from_numpy(node.bias)
    if isinstance(node, nir.Affine):
        return F.linear(x, weight, bias)
    return F.conv2d(x, weight, bias, tuple(node.stride), tuple(node.padding))
