"""HeteroFL (Diao, Ding and Tarokh 2021, Computation and Communication Efficient Federated Learning for Heterogeneous
Clients), with a fixed width for each client.

A client of width r gets, trains and uploads the first r of each hidden layer's channels: about r² of the weights. The
server averages each weight over the clients that trained it.

The paper's static batch norm is settling, which measures the whole model's statistics after the last round. Its
scaler, 1/r ahead of each batch norm, is left out because the norm cancels it. So is its optional masked loss.
"""

from typing import Annotated

from pydantic import Field, field_validator

from fedspike import plugin


@plugin.method("heterofl")
class HeteroFL(plugin.Method):
    class Settings(plugin.Settings):
        widths: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (1, 0.5, 0.25)  # dealt to the clients in turn

        @field_validator("widths")
        @classmethod
        def _one_is_whole(cls, widths: tuple[float, ...]) -> tuple[float, ...]:
            if not widths or widths[0] != 1:
                raise ValueError("method.widths are shares of model.width and start with 1, such as [1, 0.5].")
            return widths

    def client_width(self, client: int) -> float:
        return self.settings.widths[client % len(self.settings.widths)]
