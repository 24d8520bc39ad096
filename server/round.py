"""The rounds, in plain code. Flower's Strategy and the inline simulation both drive this.

The kind of run is the regime's matter, its timing the schedule's, and whatever a config names is a plug-in's.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from fedspike.common.errors import DivergedError
from fedspike.common.events import Note, Observer, RoundFinished
from fedspike.common.tensors import Arrays, ModelState, not_finite
from fedspike.common.wire.update import Parcel, Reply, Task, Update
from fedspike.server import report
from fedspike.server.aggregation.checks import decompressed
from fedspike.server.aggregation.method import Declared, ServerSide, left_by
from fedspike.server.aggregation.optimiser import step
from fedspike.server.aggregation.settling import Ask, settled
from fedspike.server.aggregation.tally import Tally, Terms
from fedspike.server.regimes.choice import regime_of
from fedspike.server.regimes.private import BudgetSpentError
from fedspike.server.run.folder import RunFolder
from fedspike.server.run.health import Health
from fedspike.server.run.memories import memories_of
from fedspike.server.schedule.choice import schedule_of
from fedspike.server.schedule.learning_rate import learning_rate
from fedspike.server.scoring.evaluator import Evaluator
from fedspike.server.scoring.personal import personal_scores
from fedspike.server.state import ServerState


class Server:
    def __init__(self, state: ServerState, evaluator: Evaluator, folder: RunFolder, observe: Observer) -> None:
        self.state, self.evaluator, self.folder, self.observe = state, evaluator, folder, observe
        self.regime, self.declared = regime_of(state.config), Declared(state)
        self.memories = memories_of(state, folder.path)
        self.schedule = schedule_of(state)
        self._terms, self._health = Terms(), Health(state.config, state.history)
        # Of the planned round:
        self._sampling = state.next_round("sampler", state.model)
        self._absent: list[int] = []
        self._method: ServerSide | None = None
        self._extras: Arrays = {}

    def plan(self, available: Sequence[int] | None = None, attempt: int = 0) -> tuple[list[int], Task]:
        """The next round's cohort, in the order in which its updates are summed, and its task.

        What each client gets of that task and of the model is the schedule's `order`.
        """
        state = self.state = self.regime.begun(self.state.unsettled, self.folder.save_checkpoint)
        self._sampling = state.next_round("sampler", self._shared, attempt)
        self._method = ServerSide(state.next_round("method", self._shared))
        self._extras = self._method.send()
        self.schedule.begin(state, self._extras)
        clients = list(range(state.config.federation.clients) if available is None else available)
        cohort = self.schedule.cohort(state, clients, self._drawn_from, attempt)
        self._absent = self.regime.absent(state, cohort, attempt)
        return [client for client in cohort if client not in self._absent], self.regime.task(state)

    def absorb(self, replies: Iterable[Reply], terms: Terms = Terms()) -> None:
        """Aggregate the replies that pass the checks, and advance the state by one round; or raise RoundError.

        They are summed in the order in which they come, and none is kept after it has been added.
        """
        state, regime, self._terms = self.state, self.regime, terms
        tally = Tally(state.round + 1, self._absent, terms, self.observe, self.schedule.unheard)
        method, self._method = self._method or ServerSide(state.next_round("method", self._shared)), None
        rounds = {"method": method.round, "rule": state.next_round("rule", self._shared), "sampler": self._sampling}
        rule = regime.rule(state, rounds["rule"])
        for update in tally.passing(replies, self._checked):
            rule.add(self.schedule.weighed(state, update))
            method.receive(update)
            self.memories.keep(tally.round, update)
        if regime.may_step(tally):
            mean = self.schedule.parts.mean(regime.mean(state, tally, rule), state.model)
            state = self._stepped(method.advance(mean))
        kept, metrics = left_by(rounds)
        jobs, timing = self.schedule.close(self.state, [update.client for update in tally.accepted])
        record = tally.facts() | {"lr": learning_rate(state.config, tally.round)}
        record |= regime.facts(state, tally) | rule.facts() | metrics | timing
        self.state = replace(state, kept=kept | jobs, history=(*state.history, regime.published(state, record)))
        self.memories.follow(self.state)

    def parcel(self, client: int, task: Task) -> Parcel:
        """What goes to one client beside the task and the model. A survey is of the global model alone."""
        if task.survey:
            return Parcel()
        return replace(self.memories.parcel(client), extras={} if task.score else self._extras)

    def run(self, play_round: Callable[[], None], ask: Ask) -> dict[str, Any]:
        """Play the remaining rounds, and return the summary.

        `play_round` is the transport: it takes `plan()` to the clients and their replies to `absorb()`. `ask` carries
        the tasks that are no round: surveys of the running statistics, and the clients' own scores.
        """
        self.state = replace(self.state, spec=self.state.spec.model_copy(update={"temperature": 1.0}))
        try:
            while self.rounds_left:
                began = time.monotonic()
                play_round()
                self._score_and_save(ask, began)
        except BudgetSpentError as error:
            self.observe(Note(str(error)))
        self.state, scores = self.evaluator.final(self.state)
        summary = self.folder.finish(self.state, scores)
        try:
            report.write_beside(self.folder.path)
        except Exception as error:  # the model is saved, and must not look lost
            self.observe(Note(f"The report could not be written ({error}). `fedspike report` tries again."))
        return summary

    @property
    def rounds_left(self) -> int:
        return self.state.config.federation.rounds - self.state.round

    @property
    def _shared(self) -> ModelState:
        return self.state.model.without(self.declared.local)

    def _drawn_from(self, clients: list[int]) -> list[int]:
        self._sampling.clients = clients
        return self.regime.cohort(self.state, self._sampling)

    def _checked(self, update: Update) -> Update:
        self.schedule.admit(self.state, update)
        shared = self.schedule.part_of(update.client, self._shared)
        codec = self.state.config.compression.name
        return self.regime.checked(decompressed(update, shared, codec), shared, self.declared.extras)

    def _stepped(self, mean: ModelState) -> ServerState:
        state = self.state
        shared, velocity = step(self._shared, state.velocity, mean, self.regime.aggregation)
        if problem := not_finite(shared.weights):
            raise DivergedError.in_round(state.round + 1, problem)
        return replace(state, model=state.model.like(state.model.arrays | shared.arrays), velocity=velocity)

    def _score_and_save(self, ask: Ask, began: float) -> None:
        most = self._terms.max_samples
        state = settled(self.state, ask, self.observe, most) if self.state.is_last else self.state
        played = time.monotonic()
        *earlier, record = state.history
        record = record | self.evaluator.after_round(state) | personal_scores(state, ask, most)
        record |= {"settled": True} if state.averaged else {}
        now = time.monotonic()
        record |= {"seconds": round(now - began, 3), "evaluation_seconds": round(now - played, 3)}
        self.state = replace(state, history=(*earlier, self.regime.published(state, record)))
        self.folder.save_round(self.state)
        self.memories.tidy()
        self.observe(RoundFinished(record))
        for warning in self._health.check(record):
            self.observe(Note(warning))
