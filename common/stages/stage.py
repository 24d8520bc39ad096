"""A stage changes an update on its way up: it seals it on the client, and opens it on the server."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fedspike.common.config.schema import Config, Section
from fedspike.common.data.dataset import Samples
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Update

Record = dict[str, Any]  # a line of metrics.jsonl


@dataclass(frozen=True)
class Turn:
    """One client's round, as its stages see it."""

    seed: int
    round: int
    client: int
    model: ModelState
    shard: Samples
    classes: int
    memory: Arrays  # as its last accepted round left it
    seeded: bool  # whether even its secrets follow from the seed
    end: Callable[[Update], Update]  # the method's last word

    def draws(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.round, self.client)

    def secret(self, purpose: str) -> Draws:
        """The server knows the seed, so it could remove any noise that follows from it."""
        return self.draws(purpose) if self.seeded else SecretDraws()

    def unchanged(self) -> Update:
        delta = {name: 0 * array for name, array in self.model.weights.items()}
        return Update(self.client, delta, self.model.statistics, 0, {}, memory=self.memory)


class Stage(Section):
    """Its fields travel in the task, so both sides hold the same. Every hook is optional."""

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """The stage that this config asks for. One that needs the server's state is added by its regime."""
        return None

    def around(self, work: Callable[[Turn], Update], turn: Turn) -> Update:
        """On the client. `work` is training and the earlier stages, so this can change what they are given."""
        return self.seal(work(turn), turn)

    def seal(self, update: Update, turn: Turn) -> Update:
        return update

    def open(self, update: Update, like: ModelState) -> Update:
        """On the server, for each reply. `like` is what that client was given. Raises RejectedError to drop it."""
        return update

    def open_mean(self, mean: ModelState, model: ModelState) -> ModelState:
        """On the server, for what can only be undone in the round's result."""
        return mean

    def recorded(self, record: Record) -> Record:
        """What the server may store of a round. A record passes again once its scores are in."""
        return record
