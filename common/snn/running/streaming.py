"""A network, one time step at a time. Its state goes in and out as a value, so the network itself holds none."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedspike.common.errors import InputError
from fedspike.common.snn.layers.records import OverTime
from fedspike.common.snn.models.foreign import Foreign
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.passes import Carry, Pass, Supply

LIBRARIES = "snntorch.", "spikingjelly.", "norse."  # whose neurons would start at rest in each step

# The number of steps so far, [B]; their votes; and what the layers hold. All zeros is the start.
State = tuple[Tensor, ...]


def check_steppable(network: object) -> Network:
    if not isinstance(network, Network):
        raise InputError("Only a single model from fedspike.load_model can go step by step, and no ensemble.")
    arch = network.spec.architecture
    has_own_loop = any(type(own).__module__.startswith(LIBRARIES) for own in network.modules())
    if isinstance(network, Foreign) or has_own_loop or not (arch.has_spikes or network.spec.signal):
        raise InputError(f"The model {arch.name} has no time steps that fedspike can take one by one.")
    if network.training:
        raise InputError("The model is in training mode. Call its eval() first.")
    if arch.passes > 1:
        raise InputError(f"This model averages {arch.passes} passes, and cannot go step by step. Ask for one pass.")
    if arch.drops_at_inference and network.spec.signal:
        raise InputError(
            "This model's dropout depends on the whole recording, so it cannot go step by step. "
            "Train it with model.inference_dropout=false."
        )
    return network


@torch.no_grad()
def step(network: Network, x: Tensor, state: Sequence[Tensor] | None = None) -> tuple[Tensor, State]:
    """The logits of the latest steps, up to as many as it was trained on, and the next state.

    x is one step of a signal, or the image again.
    """
    spec = check_steppable(network).spec
    if spec.signal and x.shape[1:] != spec.image_shape[1:]:
        raise InputError(f"One step of this model is {['B', *spec.image_shape[1:]]}, but this is {list(x.shape)}.")
    if state and state[0].shape[0] != x.shape[0]:
        raise InputError(f"The state is of {len(state[0])} samples, but the input has {len(x)}.")
    length = 1 if spec.architecture.prediction == "last-step" else spec.architecture.steps
    count, window, *held = state or _at_rest(x, length, len(spec.classes))
    carry = Carry(count[0], iter(held))
    logits = network.logits_in(Pass(spec, x[:, None] if spec.signal else x, carry=carry))
    window = torch.cat([window[:, 1:], _votes(network, logits)[0, :, None]], 1)
    return _answer(network, window.sum(1) / (count[:, None] + 1).clamp(max=length)), (count + 1, window, *carry.kept)


def takes_stretches(network: Network) -> bool:
    return bool(network.spec.signal) and all(isinstance(layer, OverTime) for layer in network.hidden_records())


@torch.no_grad()
def advance(
    network: Network, x: Tensor, state: Sequence[Tensor] | None, stretch: bool = False, supply: Supply | None = None
) -> tuple[Tensor, Tensor, State]:
    """Within one sample: each step's own logits and those so far, both [steps, B, classes], and the next state.

    A signal has its axis of time here: one step, or with `stretch` several, whose state fits no single step.
    """
    steps = x.shape[1] if stretch else 1
    count, total, *held = state or _at_rest(x, len(network.classes))
    carry = Carry(count[0], iter(held), steps if stretch else 0)
    logits = network.logits_in(Pass(network.spec, x, carry=carry, supply=supply))
    if network.spec.architecture.prediction == "last-step":
        totals = mean = logits
    else:
        totals = total + _votes(network, logits).cumsum(0)
        mean = totals / (count[:, None] + torch.arange(1, steps + 1, device=x.device)[:, None, None])
    so_far = _answer(network, mean.flatten(0, 1)).reshape(steps, -1, len(network.classes))
    return logits, so_far, (count + steps, totals[-1], *carry.kept)


def _at_rest(x: Tensor, *shape: int) -> State:
    return x.new_zeros(x.shape[:1], dtype=torch.int64), x.new_zeros(x.shape[0], *shape)


def _votes(network: Network, logits: Tensor) -> Tensor:
    return logits.softmax(2) if network.spec.architecture.prediction == "mean-probabilities" else logits


def _answer(network: Network, mean: Tensor) -> Tensor:
    """From the mean of some steps' votes, [B, classes], to logits."""
    if network.spec.architecture.prediction == "mean-probabilities":
        mean = mean.clamp(min=torch.finfo(mean.dtype).tiny).log()
    return network.combine_opinions(mean[None, None])
