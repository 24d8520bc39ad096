"""The interface of a neuron."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from fedspike.common.errors import InputError
from fedspike.common.plugins import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from fedspike.common.snn.layers import lif


class Neuron:
    """All the neurons of a layer. A new one is made for each pass, so what lasts from step to step is in the state."""

    Settings: ClassVar[Any] = Settings
    potential: Tensor | None = None  # at the latest step, for `fedspike.record`

    def __init__(self, settings: Any, usual: lif.Neuron) -> None:
        self.settings, self.usual = settings, usual

    def learned(self, channels: int) -> dict[str, Tensor]:
        """The first values of what a layer learns. Each is federated, and `step` has it as self.NAME."""
        return {}

    def step(self, current: Tensor, state: Any) -> tuple[Tensor, Any]:
        """From [B, channels, ...] to spikes of that shape, and the next state. The state is None at first."""
        raise NotImplementedError

    def spike(self, distance: Tensor) -> Tensor:
        """1 where the distance is above 0, with the run's surrogate gradient."""
        from fedspike.common.snn.layers.lif import spike  # this loads torch

        self.potential = distance.detach() + 1
        return spike(distance, self.usual)


def checked_neuron(kind: Any) -> type[Neuron]:
    if not (isinstance(kind, type) and issubclass(kind, Neuron)) or kind.step is Neuron.step:
        raise InputError("@plugin.neuron goes on a subclass of fedspike.plugin.Neuron that has a `step` method.")
    return kind
