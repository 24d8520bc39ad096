"""The nodes as the Strategy sees them. `devices.py` has the real kind; here is a simulation's."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from flwr.app import Message
from flwr.serverapp import Grid

from fedspike.common.errors import RunError
from fedspike.common.wire.protocol import HELLO, disagreement, spoken
from fedspike.common.wire.update import Reply, largest_first
from fedspike.server.aggregation.tally import Terms
from fedspike.server.fleet.messaging import cause, to_node

POLL_SECONDS = 0.02

Progress = Callable[[int], None]  # replies so far


class Fleet(Protocol):
    def available(self, grid: Grid, rounds_done: int) -> dict[int, int]:
        """Wait until a round can start. Returns client → node for those that it may draw from."""

    def seats(self, cohort: list[int], node_of: dict[int, int]) -> dict[int, int]:
        """Client → node for this round, given what `available` returned."""
        return {client: node_of[client] for client in cohort}

    def terms(self) -> Terms: ...

    def exchange(self, grid: Grid, messages: list[Message], progress: Progress = ...) -> list[Message]:
        """One reply for each message."""

    def replies(self, grid: Grid, messages: Iterable[Message], progress: Progress) -> Iterable[Message]:
        """The same, perhaps one by one."""
        return self.exchange(grid, list(messages), progress)

    def round_replies(self, grid: Grid, messages: Iterable[Message], progress: Progress) -> Iterable[Message]:
        """Those that make up a round."""
        return self.replies(grid, messages, progress)

    def awaited(self, seated: int) -> int:
        """How many replies a round waits for."""
        return seated

    def outgoing(self, messages: Iterable[Message]) -> Iterable[Message]:
        """As the Strategy's hook hands them out."""
        return list(messages)

    def in_order(self, replies: Iterable[Reply], folder: Path) -> Iterable[Reply]:
        """As they are to be summed."""
        return sorted(replies, key=largest_first)


@dataclass
class SimulatedFleet(Fleet):
    """All K clients, every time: going on without one would change the result of a seeded run."""

    clients: int
    timeout: float | None
    _node_of: dict[int, int] = field(default_factory=dict)

    def available(self, grid: Grid, rounds_done: int) -> dict[int, int]:
        self._node_of = self._node_of or self._greet(grid)
        return self._node_of

    def terms(self) -> Terms:
        return Terms()

    def exchange(self, grid: Grid, messages: list[Message], progress: Progress = lambda count: None) -> list[Message]:
        pending, began, replies = set(self._push(grid, messages)), time.monotonic(), []
        while pending:
            self._wait(began, f"{len(pending)} of {len(messages)} clients did not answer")
            for reply in self._pull(grid, pending):
                replies.append(reply)
                progress(len(replies))
        return replies

    def _push(self, grid: Grid, messages: list[Message]) -> list[str]:
        sent = list(grid.push_messages(messages))
        if "" in sent or len(sent) != len(messages):
            raise RunError("Flower did not accept a message: one of the nodes is gone.")
        return sent

    def _pull(self, grid: Grid, pending: set[str]) -> list[Message]:
        """The replies that have come. Their messages leave `pending`."""
        replies = list(grid.pull_messages(list(pending)))
        for reply in replies:
            if reply.has_error():
                raise RunError(f"A client failed: {cause(reply.error.reason or '')}")
            pending.discard(reply.metadata.reply_to_message_id)
        return replies

    def _greet(self, grid: Grid) -> dict[int, int]:
        """Ask each node which client it is: node ids are random."""
        began = time.monotonic()
        while not (nodes := list(grid.get_node_ids())):
            self._wait(began, "No node joined")
        self._expect(self._hellos(grid, nodes[:1]).popitem()[1].get("nodes"))
        while len(nodes := list(grid.get_node_ids())) < self.clients:
            self._wait(began, f"Only {len(nodes)} of {self.clients} nodes (federation.clients) joined")
        node_of = {about["client"]: node for node, about in self._hellos(grid, nodes).items()}
        if missing := set(range(self.clients)) - node_of.keys():
            raise RunError(f"No node has partition-id {min(missing)}, and federation.clients is {self.clients}.")
        return {client: node_of[client] for client in range(self.clients)}

    def _hellos(self, grid: Grid, nodes: list[int]) -> dict[int, dict[str, Any]]:
        replies = self.exchange(grid, [to_node(node, HELLO, spoken()) for node in nodes])
        found = {reply.metadata.src_node_id: dict(reply.content.config_records["hello"]) for reply in replies}
        for about in found.values():
            if problem := disagreement(about, spoken()):
                raise RunError(f"A client is refused: {problem}")
        return found

    def _expect(self, nodes: int | None) -> None:
        """So many nodes will ever join, if the first has said so."""
        if nodes is not None and nodes < self.clients:
            raise RunError(
                f"The simulation has {nodes} nodes, but federation.clients is {self.clients}. "
                f"Set Flower's num-supernodes to {self.clients}, or lower federation.clients."
            )

    def _wait(self, began: float, complaint: str) -> None:
        if self.timeout is not None and time.monotonic() - began > self.timeout:
            raise RunError(f"{complaint} within {self.timeout:g} s.")
        time.sleep(POLL_SECONDS)
