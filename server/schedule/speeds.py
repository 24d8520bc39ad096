"""A simulation's devices: how fast each is, and when it is away. Nothing here reads a real clock."""

import numpy as np

from fedspike.common.plugins.method import width_of
from fedspike.common.seeds import generator
from fedspike.common.stages.compression import Compression
from fedspike.common.tensors import Arrays, byte_count
from fedspike.server.aggregation.method import Declared
from fedspike.server.fleet.pace import samples_shown
from fedspike.server.state import ServerState


def slowness(seed: int, clients: int, spread: float) -> np.ndarray:
    """From 1 to `spread` in equal ratios, dealt out at random."""
    return generator(seed, "speeds").permutation(np.geomspace(1, spread, clients))


def _megabits(arrays: Arrays) -> float:
    return 8e-6 * byte_count(arrays)


class Speeds:
    def __init__(self, state: ServerState) -> None:
        config, sizes = state.config, state.shard_sizes
        self.fleet = config.fleet
        # A narrow network has this share of the weights and operations.
        self._parts = [width_of(config.method, client) ** 2 for client in range(len(sizes))]
        self.pace = slowness(config.seed, len(sizes), self.fleet.spread or 1) / self.fleet.samples_per_second
        self._shown = [samples_shown(config.train, size) for size in sizes.tolist()]
        self._phase = generator(config.seed, "absence").random(len(sizes)) * self.fleet.period
        self._here = (1 - self.fleet.away) * self.fleet.period  # of each period, the first so many seconds
        declared = Declared(state)
        shared = state.model.without(declared.local)
        self._model_down = _megabits(state.model.arrays) / (2 if config.compression.download == "float16" else 1)
        self._up = _megabits(shared.arrays)
        if stage := Compression.of(config):
            ratio = stage.codec.ratio
            self._up = self._up / ratio if ratio else _megabits(stage.tried(shared.weights) | shared.statistics)
        self._up += _megabits(declared.extras)
        self.send({})

    def send(self, extras: Arrays) -> None:
        """From now on, these go down beside the model. No extras are compressed, either way."""
        down = self._model_down + _megabits(extras)
        self._link = down / (self.fleet.download_mbps or np.inf) + self._up / (self.fleet.upload_mbps or np.inf)

    def paces(self) -> dict[int, float]:
        return dict(enumerate((self.pace * self._parts).tolist()))

    def waits(self, now: float) -> np.ndarray:
        """For each client, how long until it is there."""
        within = (now + self._phase) % self.fleet.period
        return np.where(within < self._here, 0, self.fleet.period - within)

    def end(self, client: int, start: float, share: float) -> float:
        """When its update arrives. Its work rests while it is away."""
        seconds = (self._link + float(self.pace[client] * self._shown[client]) * share) * self._parts[client]
        within = float(start + self._phase[client]) % self.fleet.period
        within = within if within < self._here else 0  # it has just come back, but for rounding
        return start + seconds + (within + seconds) // self._here * self.fleet.away * self.fleet.period
