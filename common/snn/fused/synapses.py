"""Where a layer's currents come from. `winograd.Convolution` is one source; here is the other."""

from typing import Any, Protocol

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedspike.common.snn.fused.inputs import Input


class Synapses(Protocol):
    """Currents are [batch, steps, *shape], and `shape` is height, width and 16·groups."""

    x: Input
    batch: int
    steps: int
    shape: tuple[int, int, int]

    def prepare(self) -> Any:
        """What all calls of `currents` share."""

    def currents(self, prepared: Any, first: int, last: int, out: ndarray, sums: ndarray) -> None:
        """Write those of the images first..last to `out`, and add their moments to `sums` unless it is empty."""

    def gradients(self, grad: ndarray, wants_input: bool) -> tuple[ndarray | None, Tensor | None]:
        """Of the input and of the weight, from that of the currents."""


class Given:
    """Currents that torch has computed, such as a linear layer's."""

    def __init__(self, x: Input) -> None:
        self.x = x
        self.batch, self.steps, height, width, channels = x.handle.shape
        self.shape = height, width, channels

    def prepare(self) -> ndarray:
        return self.x.numbers()

    def currents(self, prepared: ndarray, first: int, last: int, out: ndarray, sums: ndarray) -> None:
        out[:] = prepared[first:last]
        if len(sums):
            exact = out.astype(np.float64)
            sums[:, 0] += exact.sum((0, 2, 3))
            sums[:, 1] += np.square(exact, out=exact).sum((0, 2, 3))

    def gradients(self, grad: ndarray, wants_input: bool) -> tuple[ndarray, None]:
        return grad, None
