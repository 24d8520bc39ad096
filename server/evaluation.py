"""Scoring the global model. With a validation split, the test set is used after the last round only."""

from dataclasses import dataclass

import torch

from fedspike.common import machine
from fedspike.common.data.dataset import Samples
from fedspike.common.metrics import evaluate
from fedspike.common.snn.engines import choose_device
from fedspike.server.state import ServerState

SCORES = ("accuracy", "nll", "brier", "ece")
ON_VALIDATION = "validation_"


@dataclass(frozen=True)
class Evaluator:
    test: Samples
    validation: Samples | None

    def after_round(self, state: ServerState) -> dict[str, float]:
        every = state.config.evaluation.every
        if state.round == state.config.federation.rounds:
            return self._score(state, self._sets)
        if every and state.round % every == 0:
            return self._score(state, {ON_VALIDATION: self.validation} if self.validation else self._sets)
        return {}

    def final(self, state: ServerState) -> dict[str, float]:
        """The last round's scores. They are missing only if a resume cut the run short at that round."""
        last = state.history[-1]
        if "accuracy" not in last:
            return self._score(state, self._sets)
        return {prefix + name: last[prefix + name] for prefix in self._sets for name in SCORES}

    @property
    def _sets(self) -> dict[str, Samples]:
        return {"": self.test} | ({ON_VALIDATION: self.validation} if self.validation else {})

    def _score(self, state: ServerState, sets: dict[str, Samples]) -> dict[str, float]:
        torch.set_num_threads(machine.cores())  # the clients are idle now
        config = state.config
        network = state.saved_model.network(config.model.engine).to(choose_device(config.runtime.device))
        return {
            prefix + name: value
            for prefix, samples in sets.items()
            for name, value in evaluate(network, samples).items()
        }
