"""Synchronous rounds, in which everyone gets the latest model. The other schedules change some of these answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fedspike.common.config.schema import Architecture
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.requests import Task
from fedspike.common.wire.update import Update
from fedspike.server.schedule.fit import fit_of
from fedspike.server.schedule.parts import Parts
from fedspike.server.state import ServerState

Draw = Callable[[list[int]], list[int]]  # the regime's cohort, from those that it may draw
Paces = Callable[[], dict[int, float]]  # the seconds for a sample, of each client for which that is known


class Given(NamedTuple):
    """What a client was last asked for."""

    round: int
    share: float = 1.0  # of the full work


class Schedule:
    def __init__(self, state: ServerState, paces: Paces = dict) -> None:
        self.config, self.paces, self.fit, self.parts = state.config, paces, fit_of(state), Parts(state)
        self.given: dict[int, Given] = {}
        self.unheard: dict[int, str] = {}  # of this round, those whose work is not waited for, and why
        self._paces: dict[int, float] = {}
        self._usual = np.inf

    def begin(self, state: ServerState, extras: Arrays) -> None:
        """`extras` are what the method sends to each client in this round."""
        self.unheard, self._paces = {}, self.paces() if self.config.fleet.fit != "none" else {}
        self._usual = np.quantile(list(self._paces.values()) or [0], self.config.fleet.keep_up_with)
        self.parts.begin()

    def cohort(self, state: ServerState, available: list[int], draw: Draw, attempt: int) -> list[int]:
        return draw(available)

    def order(self, client: int, task: Task, model: ModelState) -> tuple[Task, ModelState]:
        """What goes to one client, from the round's task and model. Call it when that is sent."""
        self.given[client] = Given(task.round, self.share_for(client))
        return self._fitted(client, task, model)

    def _fitted(self, client: int, task: Task, model: ModelState) -> tuple[Task, ModelState]:
        spec = task.spec.model_copy(update={"architecture": self._architecture(client)})
        task = self.fit.order(task.model_copy(update={"spec": spec}), self.share_of(client))
        return task, self.part_of(client, model)

    def part_of(self, client: int, model: ModelState) -> ModelState:
        """The tensors that a client was last given, and must answer with."""
        return self.parts.cut(model, self._architecture(client))

    def _architecture(self, client: int) -> Architecture:
        return self.fit.architecture(self.parts.architecture(client), self.share_of(client))

    def share_for(self, client: int) -> float:
        pace = self._paces.get(client)
        return self.fit.nearest(min(1.0, float(self._usual / pace)) if pace else 1.0)

    def share_of(self, client: int) -> float:
        return self.given[client].share if client in self.given else 1.0

    def staleness(self, state: ServerState, client: int) -> int:
        """How many steps the server has taken since it gave this client its task."""
        return state.round + 1 - self.given[client].round if client in self.given else 0

    def admit(self, state: ServerState, update: Update) -> None:
        """Raises RejectedError if the update comes too late."""

    def weighed(self, state: ServerState, update: Update) -> Update:
        """A checked update, as the rule is to get it."""
        return self.parts.padded(update, state.model, self._architecture(update.client))

    def close(self, state: ServerState, accepted: list[int]) -> tuple[Arrays, dict[str, Any]]:
        """The round counts. Returns what the checkpoint must keep, and facts for the round's record."""
        shares = [round(self.share_of(client), 3) for client in accepted]
        return {}, {} if self.config.fleet.fit == "none" else {"work_shares": shares}
