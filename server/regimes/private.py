"""Differential privacy, with the noise added by each client or by the server. docs/security.md has the argument."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedspike.common.config.schema import Config
from fedspike.common.formats.files import sync_folder
from fedspike.common.rules import Rule
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.tensors import ModelState
from fedspike.common.wire.requests import Task
from fedspike.common.wire.update import Update
from fedspike.server.regimes import budget
from fedspike.server.regimes.regime import EndedEarlyError, Regime
from fedspike.server.run.folder import RunFolder
from fedspike.server.schedule.cohorts import sample_cohort
from fedspike.server.state import ServerState


def private(regime: Regime) -> Regime:
    """Updates weigh alike and claim nothing, and are summed in the order of their clients."""
    return replace(
        regime,
        begun=lambda state, folder: _charged(regime.begun(state, folder), folder),
        cohort=lambda state, round: sample_cohort(round),
        task=lambda state, task: _protected(state, regime.task(state, task)),
        check=lambda update: None,
        facts=lambda state: regime.facts(state) | {"epsilon": budget.spent(state)},
    )


def noised_by_server(regime: Regime) -> Regime:
    """Nothing that a round does may depend on who answered."""
    return replace(
        regime,
        least_updates=0,
        secret_cohort=True,
        cohort=lambda state, round: poisson_cohort(state.config, round.number, round.clients, secret=state.served),
        rule=lambda state, round: NoisySum(state),
    )


def _charged(state: ServerState, folder: RunFolder) -> ServerState:
    """A round is counted on the disk before any client hears of it, so one that is played again counts again."""
    if (charged := budget.charged(state)) is None:
        raise EndedEarlyError(
            f"Stopping after round {state.round}: one more would exceed privacy.epsilon, since rounds that "
            "were begun twice count twice."
        )
    folder.save_checkpoint(charged)
    sync_folder(folder.path)  # or a power cut could bring back a checkpoint that has spent less
    return charged


def _protected(state: ServerState, task: Task) -> Task:
    attack = task.stages.attack and task.stages.attack.model_copy(update={"on_changes": True})
    stages = task.stages.model_copy(update={"noise": None, "privacy": budget.mechanism(state), "attack": attack})
    return task.model_copy(update={"stages": stages})


def poisson_cohort(config: Config, round: int, clients: Sequence[int], secret: bool) -> list[int]:
    """Each client's chance is P/K however many are available, as the accountant assumes."""
    federation = config.federation
    if secret:
        return [client for client in clients if secrets.randbelow(federation.clients) < federation.per_round]
    draws = generator(config.seed, "poisson cohort", round).integers(federation.clients, size=federation.clients)
    return [client for client in clients if draws[client] < federation.per_round]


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
