"""An ordinary federation. The other regimes change some of its answers."""

import math
import statistics
from collections.abc import Callable
from typing import Any

from fedspike.common import plugins
from fedspike.common.config.combinations import least_updates
from fedspike.common.config.schema import Config
from fedspike.common.errors import DivergedError
from fedspike.common.events import Note
from fedspike.common.plugins.contexts import Round
from fedspike.common.rules import Rule
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Task, Update
from fedspike.server.aggregation import checks
from fedspike.server.aggregation.reports import reported
from fedspike.server.aggregation.tally import Tally
from fedspike.server.schedule.cohorts import dropouts, sample_cohort
from fedspike.server.schedule.tasks import attack_of, make_task
from fedspike.server.state import ServerState

DIVERGED_AT = 1000  # times the cross-entropy of a blind guess


class Plain:
    def __init__(self, config: Config) -> None:
        self.aggregation, self.least_updates = config.aggregation, least_updates(config)

    def begun(self, state: ServerState, save: Callable[[ServerState], None]) -> ServerState:
        """The state before any client hears of the round."""
        return state

    def cohort(self, state: ServerState, round: Round) -> list[int]:
        """The largest shards come first, so that workers finish together."""
        cohort = sample_cohort(round)
        return cohort if state.served else sorted(cohort, key=(-state.shard_sizes).__getitem__)

    def absent(self, state: ServerState, cohort: list[int], attempt: int) -> list[int]:
        return dropouts(state.config, state.round + 1, cohort, attempt) if state.config.faults.dropout else []

    def task(self, state: ServerState) -> Task:
        return make_task(state.config, state.spec, state.round + 1)

    def checked(self, update: Update, model: ModelState, extras: Arrays) -> Update:
        """Raises RejectedError for an update that must be dropped."""
        checks.check_tensors(update, model, extras)
        checks.check_claims(update)
        return update

    def rule(self, state: ServerState, round: Round) -> Rule:
        return plugins.find("rule", self.aggregation.rule)(round)

    def may_step(self, tally: Tally) -> bool:
        """Whether the updates make a new model. Raises RoundError if the round does not count at all."""
        tally.require_quorum()
        tally.name_the_dropped()
        if 0 < len(tally.accepted) < self.least_updates:
            few = f"too few updates for {self.aggregation.rule}"
            tally.observe(Note(f"Round {tally.round}: {few}, so the model stays as it is."))
        return len(tally.accepted) >= self.least_updates

    def mean(self, state: ServerState, tally: Tally, rule: Rule) -> ModelState:
        """The round's Δ, and the new running statistics."""
        # The median, so that one client's claim cannot stop a run.
        typical = statistics.median_low(update.metrics["cross_entropy"] for update in tally.accepted)
        if typical > DIVERGED_AT * math.log(len(state.spec.classes)):
            raise DivergedError.in_round(tally.round, f"the clients' cross-entropy is {typical:.3g}")
        return rule.result()

    def facts(self, state: ServerState, tally: Tally) -> dict[str, Any]:
        """For the round's record."""
        seconds = sum(update.metrics.get("seconds", 0) for update in tally.accepted)
        timed = {} if state.served else {"train_seconds": round(seconds, 3)}
        return reported(tally.accepted, state.model) | attackers_among(state, tally) | timed

    def published(self, state: ServerState, record: dict[str, Any]) -> dict[str, Any]:
        """What may be stored of a record."""
        return record


def attackers_among(state: ServerState, tally: Tally) -> dict[str, list[int]]:
    if not (attack := attack_of(state.config)):
        return {}
    attackers = attack.attackers(state.config.seed)
    return {"attackers": [update.client for update in tally.accepted if update.client in attackers]}
