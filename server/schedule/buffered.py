"""Asynchronous rounds (FedBuff, Nguyen et al. 2022): the server steps when enough updates are in, however old.

An update that missed τ steps counts with a = min(1, √((1 + τ̄)/(1 + τ))), where τ̄ is the usual staleness, the
concurrency over the buffer. Its Δ is also scaled by (m̄ + 1)/(m + 1), where its client has had m updates accepted and
the others m̄ on average, to at most 2 in all. Its running statistics move the server's only by the share a.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common.errors import RejectedError
from fedspike.common.seeds import generator
from fedspike.common.tensors import Arrays
from fedspike.common.wire.update import Update
from fedspike.server.schedule.plain import Draw, Paces, Schedule
from fedspike.server.state import ServerState

MOST_WEIGHT = 2


class Buffered(Schedule):
    """For real devices. Their fleet takes from the cohort whenever a place is free."""

    def __init__(self, state: ServerState, paces: Paces = dict) -> None:
        super().__init__(state, paces)
        self._counts = Counter(client for record in state.history for client in record["clients"])

    def cohort(self, state: ServerState, available: list[int], draw: Draw, attempt: int) -> list[int]:
        return generator(self.config.seed, "dispatch", state.round + 1, attempt).permutation(available).tolist()

    def staleness(self, state: ServerState, client: int) -> int:
        return state.round + 1 - self.given[client].round

    def too_stale(self, steps: int) -> str | None:
        most = self.config.federation.max_staleness
        return f"it is over {most} steps behind (federation.max_staleness)" if steps > most else None

    def admit(self, state: ServerState, update: Update) -> None:
        if why := self.too_stale(self.staleness(state, update.client)):
            raise RejectedError(why)

    def weighed(self, state: ServerState, update: Update) -> Update:
        update, federation = super().weighed(state, update), self.config.federation
        usual = federation.at_once / federation.buffer_size
        fresh = min(1, math.sqrt((1 + usual) / (1 + self.staleness(state, update.client))))
        fair = (self._counts.total() / (len(self._counts) or 1) + 1) / (self._counts[update.client] + 1)
        weight, now = min(MOST_WEIGHT, fresh * fair), state.model.statistics
        delta = {name: np.multiply(own, weight, dtype=float) for name, own in update.delta.items()}
        statistics = {name: (1 - fresh) * now[name] + fresh * own for name, own in update.statistics.items()}
        return replace(update, delta=delta, statistics=statistics)

    def close(self, state: ServerState, accepted: list[int]) -> tuple[Arrays, dict[str, Any]]:
        self._counts.update(accepted)
        staleness = [self.staleness(state, client) for client in accepted]
        return {}, super().close(state, accepted)[1] | {"staleness": staleness}
