"""One bit a weight: its sign, and each tensor's mean size. What that gets wrong is added to the next round's Δ.

fedspike run plugins=examples/own_codec.py compression.name=signs
"""

import numpy as np

from fedspike import plugin


@plugin.codec("signs")
class Signs(plugin.Codec):
    class Settings(plugin.Settings):
        feedback: float = 1.0

    def encode(self, delta: dict[str, np.ndarray], client: plugin.Sender) -> dict[str, np.ndarray]:
        payload = {}
        for name, change in delta.items():
            wanted = change + self.settings.feedback * client.state.get(name, 0)
            size = np.abs(wanted).mean()
            payload[name], payload[f"{name} size"] = np.packbits(wanted > 0), size
            client.state[name] = wanted - np.where(wanted > 0, size, -size)
        return payload

    def decode(self, payload: dict[str, np.ndarray], like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        signs = {name: np.unpackbits(payload[name])[: own.size].reshape(own.shape) for name, own in like.items()}
        return {name: np.where(up, 1, -1) * payload[f"{name} size"].item() for name, up in signs.items()}
