"""A simulation's clients on a few Flower nodes, each of which plays whichever client it is told to.

Flower polls every node ten times a second and holds every reply until it is fetched. So there are only
enough nodes to keep the workers busy, and a round's memory and overhead depend on neither K nor P.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

from flwr.app import Message
from flwr.serverapp import Grid

from fedspike.common.errors import RunError
from fedspike.common.wire.update import Update
from fedspike.server.fleet.simulated import Progress, SimulatedFleet

NODES_A_WORKER = 3


class PooledFleet(SimulatedFleet):
    def __init__(self, clients: int, nodes: int | None) -> None:
        """Without a number of nodes, it takes as many as the simulation has."""
        super().__init__(nodes or 0, timeout=None)
        self._everyone = range(clients)

    def _expect(self, nodes: int | None) -> None:
        if not (self.clients or nodes):
            raise RunError("This Flower App runs simulations. For real devices, use `fedspike serve`.")
        self.clients = self.clients or nodes or 0

    def available(self, grid: Grid, rounds_done: int) -> dict[int, int]:
        return self.seats(list(self._everyone), super().available(grid, rounds_done))

    def seats(self, cohort: list[int], node_of: dict[int, int]) -> dict[int, int]:
        """Flower hands out messages in the order of its nodes, so the cohort's order is kept."""
        return dict(zip(cohort, itertools.cycle(self._node_of.values())))

    def outgoing(self, messages: Iterable[Message]) -> Iterable[Message]:
        """Each is made when its node is free, since it may carry a client's memory."""
        return messages

    def in_order(self, replies: Iterable[Update], folder: Path) -> Iterable[Update]:
        return replies

    def round_replies(self, grid: Grid, messages: Iterable[Message], progress: Progress) -> Iterable[Message]:
        """A node gets its next message once its last reply has been used."""
        return self.replies(grid, messages, progress)
