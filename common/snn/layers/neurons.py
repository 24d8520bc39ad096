"""The built-in neurons, which have the interface of a plug-in's. Their constants are those of lif.py."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedspike.common.plugins.neuron import Neuron as Cell
from fedspike.common.snn.layers.lif import Neuron, fired

LEAKS, DECAYS, FIRST_GAIN = (0.1, 0.8), (0.98, 0.8), 0.1  # at the start, from a layer's first neuron to its last


class LIF(Cell):
    @property
    def constants(self) -> Neuron:
        return self.usual

    def scaled(self, table: Tensor) -> Tensor:
        """A norm's γ or shift for the kernels, whose threshold is 1."""
        return table if self.usual.threshold == 1 else table / self.usual.threshold

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        (v,) = state or (current.new_zeros(()),)
        self.potential = self.constants.leak * v + current
        spikes, v = fired(self.potential, self.constants)
        return spikes, (v,)


class PLIF(LIF):
    """u_t = v_(t−1) + k·(I_t − v_(t−1)), with a reset to zero. k = sigmoid(w) = 1/τ is learned, one for each layer."""

    w: Tensor

    def learned(self, channels: int) -> dict[str, Tensor]:
        return {"w": torch.zeros(1)}  # τ = 2

    @cached_property
    def k(self) -> Tensor:
        return self.w.sigmoid()

    @cached_property
    def constants(self) -> Neuron:
        return replace(self.usual, leak=1 - self.k, reset_to_zero=True)

    @cached_property
    def _gain(self) -> Tensor:
        return self.k / self.usual.threshold

    def scaled(self, table: Tensor) -> Tensor:
        return self._gain * table

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        return super().step(self.k * current, state)


class Adaptive(LIF):
    """Its threshold is raised by gain·a_t, where a_t = decay·a_(t−1) + s_(t−1). Each channel learns all three rates."""

    leak: Tensor
    decay: Tensor
    gain: Tensor

    def learned(self, channels: int) -> dict[str, Tensor]:
        leak, decay = (torch.linspace(*ends, channels).logit() for ends in (LEAKS, DECAYS))
        return {"leak": leak, "decay": decay, "gain": torch.full((channels,), FIRST_GAIN)}

    @cached_property
    def rates(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.leak.sigmoid(), self.decay.sigmoid(), self.gain

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        v, a = state or (current.new_zeros(()),) * 2
        leak, decay, gain = self.rates
        self.potential = leak * v + current
        spikes, v = fired(self.potential, self.usual, gain * a)
        return spikes, (v, decay * a + spikes)


class Integrator(PLIF):
    """For a readout: it never fires, and gives its potential."""

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        (v,) = state or (torch.zeros_like(current),)
        v = v + self.k * (current - v)
        return v, (v,)


class Rectifier(Cell):
    """What stands for the neurons in a network's twin without spikes."""

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        return current.relu(), ()


BUILT_IN = {"lif": LIF, "plif": PLIF, "adaptive": Adaptive, "integrator": Integrator, "relu": Rectifier}
STATE_SIZES = {LIF: 1, PLIF: 1, Adaptive: 2, Integrator: 1, Rectifier: 0}  # tensors like the current, zero at rest
