"""Several models as one, which predicts the mean of their probabilities."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fedspike.common.errors import InputError
from fedspike.common.snn.network import Network, log_mean


def _preparation(network: Network) -> object:
    return network.spec.signal and network.spec.signal.model_dump(exclude={"mean", "std"})


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        first = members[0]
        for number, member in enumerate(members, start=1):
            if (member.classes, member.image_shape) != (first.classes, first.image_shape):
                what = "classes" if member.classes != first.classes else "a sample shape"
                raise InputError(f"Model {number} of the ensemble has {what} unlike the first's.")
            if _preparation(member) != _preparation(first):
                raise InputError(f"Model {number} of the ensemble reads its recordings otherwise than the first.")
        self.members = nn.ModuleList(members)
        self.spec, self.classes, self.image_shape = first.spec, first.classes, first.image_shape

    def forward(self, images: Tensor) -> Tensor:
        return log_mean(torch.stack([member(images) for member in self.members]))


Model = Network | Ensemble


def together(members: Sequence[Network]) -> Model:
    if not members:
        raise InputError("An ensemble needs at least one model.")
    return members[0] if len(members) == 1 else Ensemble(members).eval()


def members_of(model: Model) -> list[Network]:
    return cast(list[Network], list(model.members)) if isinstance(model, Ensemble) else [model]
