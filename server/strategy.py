"""SDFIL as a Flower Strategy. Its hooks only translate; server/rounds.py does the work."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from logging import INFO
from pathlib import Path
from typing import Any, Self

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.events import Event, Note, Replied
from fedspike.common.learner import HEAD
from fedspike.common.tensors import ModelState, mismatch
from fedspike.server.checks import METRICS
from fedspike.server.evaluation import SCORES
from fedspike.server.messaging import NO_EXPIRY, exchange, from_record, greet, to_record, to_reply
from fedspike.server.rounds import Server
from fedspike.server.starting import start_run


class SDFILStrategy(Strategy):
    """Samples P of K clients, checks their updates, and aggregates them by Equation 1. Make one with `create`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._node_of: dict[int, int] = {}
        self._timeout: float | None = None
        self.run_summary: dict[str, Any] = {}

    @classmethod
    def create(cls, config: Config, out: str | os.PathLike[str]) -> Self:
        """A strategy for a Flower app of your own. It keeps a run folder at `out`, as `fedspike run` does."""

        def observe(event: Event) -> None:
            if isinstance(event, Note):
                log(INFO, "%s", event.text)

        return cls(start_run(config, Path(out), observe)[0])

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
        self._node_of = self._node_of or greet(grid, self._server.state.config.federation.clients, self._timeout)
        cohort, task = self._server.plan()
        content = RecordDict({"arrays": arrays, "config": ConfigRecord({**config, "task": task.model_dump_json()})})
        return [
            Message(content, self._node_of[client], "train", ttl=NO_EXPIRY, group_id=str(server_round))
            for client in cohort
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        client_of = {node: client for client, node in self._node_of.items()}
        known = (reply for reply in replies if reply.metadata.src_node_id in client_of)
        self._server.absorb(to_reply(reply, client_of[reply.metadata.src_node_id]) for reply in known)
        state = self._server.state
        return to_record(state.model.arrays), MetricRecord({name: state.history[-1][name] for name in METRICS})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """No client is asked: the server evaluates, on the test set."""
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
        self._timeout = timeout

        def play_round() -> None:
            round = server.state.round + 1
            messages = list(self.configure_train(round, result.arrays, train_config or ConfigRecord(), grid))
            replies = exchange(grid, messages, timeout, lambda count: server.observe(Replied(count, len(messages))))
            arrays, metrics = self.aggregate_train(round, replies)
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
                server.state = replace(server.state, config=config)
            if initial_arrays is not None or num_rounds is not None:
                server.folder.save_all(server.state)
            result.arrays = to_record(server.state.model.arrays)
            self.run_summary = server.run(play_round)
        finally:
            server.folder.close()
        for record in server.state.history:
            if scores := {name: value for name, value in record.items() if name.endswith(SCORES)}:
                result.evaluate_metrics_serverapp.setdefault(record["round"], MetricRecord(scores))
        return result

    def _adopt(self, record: ArrayRecord) -> None:
        state = self._server.state
        head = {name: array for name, array in state.model.weights.items() if name.startswith(HEAD)}
        arrays = head | from_record(record)
        if problem := mismatch(arrays, state.model.arrays):
            raise InputError(f"These arrays are not this config's model: {problem}.")
        self._server.state = replace(state, model=ModelState.of(arrays))
