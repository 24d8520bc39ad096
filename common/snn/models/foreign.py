"""Any torch module as a network. It takes the images themselves, and gives the logits."""

import inspect
from collections.abc import Callable

from torch import Tensor, nn

from fedspike.common.config.parts import bound
from fedspike.common.errors import InputError
from fedspike.common.snn.layers.spikes import Spikes, dense
from fedspike.common.snn.models.description import READOUT
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.passes import Pass
from fedspike.common.snn.spec import ModelSpec


class Foreign(Network):
    def __init__(self, make: Callable[..., nn.Module], spec: ModelSpec, engine: str, low_memory: bool) -> None:
        """`make` is given those of the facts below that its signature names."""
        super().__init__(spec, engine, low_memory)
        facts = {
            "image_shape": self.image_shape,
            "num_classes": len(self.classes),
            "timesteps": self.timesteps,
            "width": self.width,
        }
        wanted = inspect.signature(make).parameters
        self.module = bound(make, "model", spec.architecture)(
            **{name: value for name, value in facts.items() if name in wanted}
        )
        self._who = f"The model {spec.architecture.name}"
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self._who} must be a torch.nn.Module, but is a {type(self.module).__name__}.")
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise InputError(f"{self._who} has no parameter to train.")
        if spec.architecture.dropout:
            raise InputError(f"{self._who} has no layer of fedspike's for model.dropout to act on. Set it to 0.")

    def _build_with_readout(self) -> None:
        self.fc2, self._readout_record = None, READOUT

    def features(self, x: Spikes) -> Tensor:
        images = dense(x)[0]
        logits, shape = self.module(images), [images.shape[0], len(self.classes)]
        if not isinstance(logits, Tensor) or logits.dim() > 3 or list(logits.shape[-2:]) != shape:
            found = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"{self._who} must return logits of shape {shape}, or one for each step, not {found}.")
        return logits.reshape(-1, *shape)

    def read_out_steps(self, z: Tensor, run: Pass, mean: bool = False) -> Tensor:
        return z.mean(0, keepdim=True) if mean else z

    def _coded(self, samples: Tensor, run: Pass) -> Tensor:
        return samples.unsqueeze(0)
