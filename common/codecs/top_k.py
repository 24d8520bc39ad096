"""Only Δ's largest entries, with error feedback (Stich et al. 2018, Sparsified SGD with Memory).

A client adds what it has not sent to its next Δ, so a small change is late and not lost. An entry costs 8 bytes.
"""

import math

import numpy as np
from pydantic import Field

from fedspike import plugin


@plugin.codec("top-k")
class TopK(plugin.Codec):
    class Settings(plugin.Settings):
        share: float = Field(0.01, gt=0, le=1, description="The share of the weights that a client sends.")

    def encode(self, delta: dict[str, np.ndarray], client: plugin.Sender) -> dict[str, np.ndarray]:
        values = np.concatenate([array.ravel() for array in delta.values()])
        if len(client.state.get("unsent", ())) == len(values):  # a slow device's part of the model may have changed
            values += client.state["unsent"]
        count, sizes = math.ceil(self.settings.share * len(values)), np.nan_to_num(np.abs(values), nan=np.inf)
        large = np.flatnonzero(sizes >= np.partition(sizes, -count)[-count])
        chosen = large[np.argsort(-sizes[large], kind="stable")[:count]]  # ties fall alike on every processor
        payload = {"positions": chosen.astype(np.uint32), "values": values[chosen]}
        values[chosen] = 0
        client.state["unsent"] = values
        return payload

    def decode(self, payload: dict[str, np.ndarray], like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        ends = np.cumsum([array.size for array in like.values()])
        values = np.zeros(ends[-1], np.float32)
        values[payload["positions"]] = payload["values"]
        return {name: own.reshape(like[name].shape) for name, own in zip(like, np.split(values, ends), strict=False)}
