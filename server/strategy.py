"""SDFIL as a Flower Strategy. Its hooks only translate; server/round.py does the work."""

import functools
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from logging import INFO
from pathlib import Path
from typing import Any, Self

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError, RoundError
from fedspike.common.events import Event, Note, Replied, RoundFinished
from fedspike.common.losses.learner import HEAD
from fedspike.common.scoring.metrics import SCORES
from fedspike.common.stages.compression import narrowed
from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.wire.update import Reply, Task
from fedspike.server.aggregation.checks import METRICS
from fedspike.server.fleet.messaging import from_record, to_node, to_record, to_reply, to_wire
from fedspike.server.fleet.simulated import Fleet, SimulatedFleet
from fedspike.server.round import Server
from fedspike.server.run.opening import start_run

Order = Callable[[int], tuple[Task, ArrayRecord]]  # a client's task and model


def to_flowers_log(event: Event) -> None:
    if isinstance(event, Note):
        log(INFO, "%s", event.text)
    elif isinstance(event, RoundFinished):
        shown = {key: value for key, value in event.record.items() if key == "loss" or key.endswith("accuracy")}
        log(INFO, "Round %d: %s", event.record["round"], ", ".join(f"{key} {own:.3f}" for key, own in shown.items()))


class SDFILStrategy(Strategy):
    """Samples P of K clients, checks their updates, and aggregates them by Equation 1. Make one with `create`."""

    def __init__(self, server: Server, fleet: Fleet | None = None) -> None:
        self._server = server
        self._fleet = fleet or SimulatedFleet(server.state.config.federation.clients, timeout=None)
        self._node_of: dict[int, int] = {}
        self._attempt = 0
        self.run_summary: dict[str, Any] = {}

    @classmethod
    def create(cls, config: Config, out: str | os.PathLike[str]) -> Self:
        """A strategy for a Flower app of your own. It keeps a run folder at `out`, as `fedspike run` does."""
        return cls(start_run(config, Path(out), to_flowers_log)[0])

    def summary(self) -> None:
        federation = self._server.state.config.federation
        log(
            INFO,
            "SDFIL: %d of %d clients a round, weighted by samples",
            federation.per_round,
            federation.clients,
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        available = self._fleet.available(grid, self._server.state.round)
        cohort, task = self._server.plan(sorted(available), self._attempt)
        state = self._server.state
        model, download = state.model.like(from_record(arrays)), state.config.compression.download
        packed = to_wire(narrowed(model, download))

        def order(client: int) -> tuple[Task, ArrayRecord]:
            own_task, own = self._server.schedule.order(client, task, model)
            return own_task, packed if own is model else to_wire(narrowed(own, download))

        return self._fleet.outgoing(self._messages(cohort, available, order, config))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._server.absorb(self._fleet.in_order(self._decoded(replies)), self._fleet.terms())
        state, record = self._server.state, self._server.state.history[-1]
        return to_record(state.model.arrays), MetricRecord({name: record[name] for name in METRICS if name in record})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Nothing is sent from here: scoring is the job of the server's Evaluator."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Play the remaining rounds, with a checkpoint after each. Flower's own loop can only begin at round 1.

        The config supplies the first model and the number of rounds, unless they are given here.
        """
        server, result = self._server, Result()
        if isinstance(self._fleet, SimulatedFleet):
            self._fleet.timeout = timeout

        def play_round() -> None:
            round = server.state.round + 1
            arrays, metrics = self._train(grid, round, result.arrays, train_config or ConfigRecord())
            if metrics is not None:
                result.train_metrics_clientapp[round] = metrics
            if arrays is not None:
                self._adopt(arrays)  # a subclass may have changed them
                result.arrays = arrays
            if evaluate_fn and (scores := evaluate_fn(round, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[round] = scores

        try:
            if initial_arrays is not None:
                self._adopt(initial_arrays)
            if num_rounds is not None:
                config = with_settings(server.state.config, {"federation.rounds": num_rounds})
                if config.privacy.epsilon and config != server.state.config:
                    raise InputError("The privacy noise is set for federation.rounds, so num_rounds must equal that.")
                server.state = replace(server.state, config=config)
            if initial_arrays is not None or num_rounds is not None:
                server.folder.save_all(server.state)
            result.arrays = to_record(server.state.model.arrays)
            self.run_summary = server.run(play_round, functools.partial(self._ask, grid))
            result.arrays = to_record(server.state.model.arrays)
        finally:
            server.folder.close()
        for record in server.state.history:
            if scores := {name: value for name, value in record.items() if name.endswith(SCORES)}:
                result.evaluate_metrics_serverapp.setdefault(record["round"], MetricRecord(scores))
        return result

    def _train(
        self, grid: Grid, round: int, arrays: ArrayRecord, config: ConfigRecord
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """One round through the hooks. One that fails changes nothing, so the terms may allow another try."""
        observe, self._attempt = self._server.observe, 0

        def progress(count: int) -> None:
            observe(Replied(count, max(count, self._fleet.awaited(len(self._node_of)))))

        while True:
            messages = self.configure_train(round, arrays, config, grid)
            replies = self._fleet.round_replies(grid, messages, progress)
            try:
                return self.aggregate_train(round, replies)
            except RoundError as error:
                self._attempt += 1
                if self._attempt >= self._fleet.terms().attempts:
                    raise
                observe(Note(f"{error.cause} Trying the round again."))

    def _ask(self, grid: Grid, clients: list[int], task: Task, model: ModelState) -> Iterator[Reply]:
        """A survey or a score is no round, so it passes none of the hooks."""
        available = self._fleet.available(grid, self._server.state.round)
        present = [client for client in clients if client in available]
        packed = to_wire(model.arrays)
        messages = self._messages(present, available, lambda client: (task, packed), ConfigRecord())
        return self._decoded(self._fleet.replies(grid, messages, lambda count: None))

    def _messages(
        self, cohort: list[int], available: dict[int, int], order: Order, config: ConfigRecord
    ) -> Iterator[Message]:
        self._node_of = self._fleet.seats(cohort, available)
        terms = self._fleet.terms()
        settings = {**config, "hold-out": terms.hold_out} | ({"seconds": terms.seconds} if terms.seconds else {})

        def message(client: int) -> Message:
            task, model = order(client)
            own = settings | {"task": task.model_dump_json(), "client": client}
            return to_node(self._node_of[client], "train", own, model, self._server.parcel(client, task))

        return map(message, cohort)

    def _decoded(self, replies: Iterable[Message]) -> Iterator[Reply]:
        """A node that plays several clients answers for them in turn."""
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for client, node in self._node_of.items():
            waiting[node].append(client)
        for reply in replies:
            if clients := waiting[reply.metadata.src_node_id]:
                yield to_reply(reply, clients.popleft())

    def _adopt(self, record: ArrayRecord) -> None:
        state = self._server.state
        head = {name: array for name, array in state.model.weights.items() if name.startswith(HEAD)}
        arrays = head | from_record(record)
        if problem := mismatch(arrays, state.model.arrays):
            raise InputError(f"These arrays are not this config's model: {problem}.")
        self._server.state = replace(state, model=state.model.like(arrays))
