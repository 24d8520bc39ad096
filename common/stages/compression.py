"""The run's codec as a stage. What it makes of Δ travels in its place, and the running statistics go as they are."""

from dataclasses import replace
from typing import Self

import numpy as np

from fedspike.common import plugins
from fedspike.common.config.parts import settings_of
from fedspike.common.config.schema import CompressionConfig, Config
from fedspike.common.errors import InputError, RejectedError, RunError
from fedspike.common.plugins.codec import Codec, Sender
from fedspike.common.stages.stage import Stage, Turn
from fedspike.common.tensors import Arrays, ModelState, mismatch, pack, part, prefixed, read_only, unpack
from fedspike.common.wire.update import Update

STATE = "codec."  # how the names of its state begin in a client's memory


class Compression(Stage):
    chosen: CompressionConfig

    @classmethod
    def of(cls, config: Config) -> Self | None:
        return cls(chosen=config.compression) if config.compression.name else None

    @property
    def codec(self) -> Codec:
        return plugins.find("codec", str(self.chosen.name))(settings_of("codec", self.chosen))

    def seal(self, update: Update, turn: Turn) -> Update:
        state = {name: array.copy() for name, array in sorted(part(turn.memory, STATE).items())}
        payload, state = self._encoded(update.delta, Sender(turn.client, turn.round, state, turn.draws("rounding")))
        others = {name: array for name, array in update.memory.items() if not name.startswith(STATE)}
        return replace(update, delta=payload, memory=others | prefixed(STATE, state))

    def open(self, update: Update, like: ModelState) -> Update:
        """A device may send anything, so whatever goes wrong only drops its update."""
        weights = read_only(dict(sorted(like.weights.items())))
        try:
            with plugins.blamed(f"the codec {self.chosen.name}"), np.errstate(all="ignore"):
                found = self.codec.decode(read_only(update.delta), weights)
                return replace(update, delta={name: np.asarray(array, np.float32) for name, array in found.items()})
        except (InputError, RunError) as error:
            raise RejectedError(f"its update cannot be decoded ({error})") from None

    def tried(self, model: ModelState) -> Arrays:
        """The payload of a random Δ. Raises InputError unless that comes back with the model's shapes."""
        rng = np.random.default_rng(0)
        delta = {name: np.asarray(rng.normal(0, 0.01, own.shape), np.float32) for name, own in model.weights.items()}
        try:
            payload = self._encoded(delta, Sender(0, 1, {}, rng))[0]
            problem = mismatch(self.open(Update(0, payload, {}, 1, {}), model).delta, model.weights)
        except (RejectedError, RunError) as error:
            problem = str(error)
        if problem:
            raise InputError(f"The codec {self.chosen.name} does not give a trial's Δ back: {problem}")
        return payload

    def _encoded(self, delta: Arrays, client: Sender) -> tuple[Arrays, Arrays]:
        """The payload and the client's new state, as a message and a file give them back."""
        with plugins.blamed(who := f"The codec {self.chosen.name}"):
            payload = self.codec.encode(dict(sorted(delta.items())), client)
            if client.state and not self.codec.remembers:
                raise RunError(f"{who} sets client.state, so its class must not have `remembers = False`.")
            return unpack(pack(payload)), unpack(pack(client.state))
