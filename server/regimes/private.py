"""Differential privacy, with the noise added by each client or by the server. docs/privacy.md has the argument."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common.config.schema import NoiseConfig
from fedspike.common.plugins.contexts import Round
from fedspike.common.rules import Rule
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.stages.privacy import moved
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Task, Update
from fedspike.server.aggregation import checks
from fedspike.server.aggregation.tally import Tally
from fedspike.server.fleet import stopwatch
from fedspike.server.regimes import budget
from fedspike.server.regimes.plain import Plain, attackers_among
from fedspike.server.schedule.cohorts import poisson_cohort, sample_cohort
from fedspike.server.state import ServerState


class BudgetSpentError(Exception):
    """Ends a private run early, with the model that it has."""


class NoisedByClients(Plain):
    def begun(self, state: ServerState, save: Callable[[ServerState], None]) -> ServerState:
        """A round is counted on the disk before any client hears of it, so one that is played again counts again."""
        if (charged := budget.charged(state)) is None:
            raise BudgetSpentError(
                f"Stopping after round {state.round}: one more would exceed privacy.epsilon, since rounds that "
                "were begun twice count twice."
            )
        save(charged)
        return charged

    def cohort(self, state: ServerState, round: Round) -> list[int]:
        """Private updates weigh alike, and are summed in the order of their clients."""
        return sample_cohort(round)

    def task(self, state: ServerState) -> Task:
        return super().task(state).model_copy(update={"noise": NoiseConfig(), "privacy": budget.mechanism(state)})

    def checked(self, update: Update, model: ModelState, extras: Arrays) -> Update:
        checks.check_tensors(update, model, extras)
        return replace(update, samples=1, metrics={})

    def mean(self, state: ServerState, tally: Tally, rule: Rule) -> ModelState:
        mean = rule.result()
        return ModelState(mean.weights, moved(state.model.statistics, mean.statistics))

    def facts(self, state: ServerState, tally: Tally) -> dict[str, Any]:
        return {"epsilon": budget.spent(state)} | attackers_among(state, tally)

    def published(self, state: ServerState, record: dict[str, Any]) -> dict[str, Any]:
        """Without what depends on clients' data and is not covered by the noise."""
        hidden = {"client_samples", "samples", *["seconds"] * state.served, *stopwatch.KEYS}
        return {key: value for key, value in record.items() if key not in hidden}


class NoisedByServer(NoisedByClients):
    def cohort(self, state: ServerState, round: Round) -> list[int]:
        return poisson_cohort(state.config, round.number, round.clients, secret=state.served)

    def rule(self, state: ServerState, round: Round) -> Rule:
        return NoisySum(state)

    def may_step(self, tally: Tally) -> bool:
        """Whether a round counts must not depend on who answered."""
        tally.name_the_dropped()
        return True

    def published(self, state: ServerState, record: dict[str, Any]) -> dict[str, Any]:
        record = super().published(state, record)
        if not state.served:
            return record
        record.pop("attackers", None)  # the credit for sampling needs the cohort to stay unknown
        return record | dict.fromkeys(("clients", "dropped", "upload_bytes"))


class NoisySum(Rule):
    """(Σ clipped updates + noise)/P. Neither the noise nor P depends on who answered, so absence weakens nothing."""

    def __init__(self, state: ServerState) -> None:
        assert state.spending is not None
        self._state, self._mechanism, self._multiplier = state, budget.mechanism(state), state.spending.multiplier
        self._sums = {name: np.zeros(array.shape) for name, array in state.model.arrays.items()}

    def add(self, update: Update) -> None:
        """Clips again: a client may not have, and rounding lengthens a compressed update."""
        for name, array in self._mechanism.clipped(ModelState(update.delta, update.statistics)).arrays.items():
            self._sums[name] += array

    def result(self) -> ModelState:
        state = self._state
        rng: Draws = SecretDraws() if state.served else generator(state.config.seed, "server noise", state.round + 1)
        noisy = self._mechanism.noised(state.model.like(self._sums), self._multiplier, rng)
        return state.model.like(
            {name: total / state.config.federation.per_round for name, total in noisy.arrays.items()}
        )
