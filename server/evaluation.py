"""Scoring the global model. With a validation split, the test set is used after the last round only."""

from typing import Any

import torch

from fedspike.common import machine
from fedspike.common.data.dataset import Samples
from fedspike.common.metrics import evaluate, examine
from fedspike.common.snn.engines import choose_device
from fedspike.server.state import ServerState

SCORES = ("accuracy", "nll", "brier", "ece")


class Evaluator:
    def __init__(self, test: Samples, validation: Samples | None) -> None:
        self.test, self.validation = test, validation
        self._details: dict[str, Any] = {}

    def after_round(self, state: ServerState) -> dict[str, float]:
        every, last = state.config.evaluation.every, state.round == state.config.federation.rounds
        return self.score(state, last) if last or (every and state.round % every == 0) else {}

    def final(self, state: ServerState) -> dict[str, Any]:
        """The last round's scores, with the details that a test set gives. A resume may have to score it again."""
        record = state.history[-1]
        if "accuracy" not in record or (self.test and not self._details):
            record = self.score(state, last=True)
        return {"energy": None} | {key: value for key, value in record.items() if key.endswith(SCORES)} | self._details

    def score(self, state: ServerState, last: bool) -> dict[str, float]:
        torch.set_num_threads(machine.cores())  # the clients are idle now
        config = state.config
        network = state.saved_model.network(config.model.engine).to(choose_device(config.runtime.device))
        if last:
            found, self._details = examine(network, self.test)
        else:
            found = {} if self.validation else evaluate(network, self.test)
        if self.validation:
            found |= {f"validation_{name}": value for name, value in evaluate(network, self.validation).items()}
        return found
