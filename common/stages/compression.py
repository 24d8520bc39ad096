"""The run's codec as a stage. What it makes of Δ travels in its place, with the exact running statistics deflated."""

import io
from dataclasses import replace
from typing import Self

import numpy as np

from fedspike.common import plugins
from fedspike.common.codecs.deflate import deflated, inflated
from fedspike.common.config.parts import settings_of
from fedspike.common.config.schema import CompressionConfig, Config
from fedspike.common.errors import InputError, RejectedError, RunError
from fedspike.common.plugins.codec import Codec, Sender
from fedspike.common.stages.stage import Stage, Turn
from fedspike.common.tensors import Arrays, ModelState, byte_count, mismatch, pack, part, prefixed, read_only, unpack
from fedspike.common.wire.update import Update

STATE = "codec."  # how the names of its state begin in a client's memory
STATISTICS = "fedspike.statistics"  # beside the codec's arrays, since a record of their own costs more requests


class Compression(Stage):
    chosen: CompressionConfig

    @classmethod
    def of(cls, config: Config) -> Self | None:
        return cls(chosen=config.compression) if config.compression.name else None

    @property
    def codec(self) -> Codec:
        return plugins.find("codec", str(self.chosen.name))(settings_of("codec", self.chosen))

    def seal(self, update: Update, turn: Turn) -> Update:
        state = {name: array.copy() for name, array in sorted(part(turn.memory, _state_of(update)).items())}
        return self._sealed(update, Sender(turn.client, turn.round, state, turn.draws("rounding")))

    def open(self, update: Update, like: ModelState) -> Update:
        """A device may send anything, so whatever goes wrong only drops its update."""
        weights, payload = read_only(dict(sorted(like.weights.items()))), read_only(update.delta)
        try:
            with plugins.blamed(f"the codec {self.chosen.name}"), np.errstate(all="ignore"):
                content = io.BytesIO(inflated(payload.pop(STATISTICS), byte_count(like.statistics)))
                delta = {name: np.asarray(own, np.float32) for name, own in self.codec.decode(payload, weights).items()}
        except (InputError, RunError) as error:
            raise RejectedError(f"its update cannot be decoded ({error})") from None
        kinds = sorted(like.statistics.items())
        statistics = {name: np.ndarray(own.shape, own.dtype, content.read(own.nbytes)) for name, own in kinds}
        return replace(update, delta=delta, statistics=statistics)

    def tried(self, weights: Arrays) -> Arrays:
        """The payload of a random Δ. Raises InputError unless that comes back with the weights' shapes."""
        rng = np.random.default_rng(0)
        delta = {name: np.asarray(rng.normal(0, 0.01, own.shape), np.float32) for name, own in weights.items()}
        try:
            sent = self._sealed(Update(0, delta, {}, 1, {}), Sender(0, 1, {}, rng))
            problem = mismatch(self.open(sent, ModelState(weights, {})).delta, weights)
        except (RejectedError, RunError) as error:
            problem = str(error)
        if problem:
            raise InputError(f"The codec {self.chosen.name} does not give a trial's Δ back: {problem}")
        return sent.delta

    def _sealed(self, update: Update, client: Sender) -> Update:
        with plugins.blamed(who := f"The codec {self.chosen.name}"):
            payload = self.codec.encode(dict(sorted(update.delta.items())), client)
            if client.state and not self.codec.remembers:
                raise RunError(f"{who} sets client.state, so its class must not have `remembers = False`.")
            payload, state = unpack(pack(payload)), unpack(pack(client.state))  # as a message and a file give them back
        payload[STATISTICS] = deflated(b"".join(own.tobytes() for _, own in sorted(update.statistics.items())))
        others = {name: array for name, array in update.memory.items() if not name.startswith(STATE)}
        return replace(update, delta=payload, statistics={}, memory=others | prefixed(_state_of(update), state))


def _state_of(update: Update) -> str:
    """What an unprotected round left unsent must never leave with a protected one, behind its noise."""
    return STATE + ("protected." if update.is_protected else "plain.")
