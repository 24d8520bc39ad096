"""Scoring the global model. With a validation split, the test set is used after the last round only."""

import torch

from fedspike.common import machine
from fedspike.common.data.dataset import Samples
from fedspike.common.metrics import evaluate
from fedspike.common.snn.engines import choose_device
from fedspike.server.state import ServerState

SCORES = ("accuracy", "nll", "brier", "ece")


class Evaluator:
    def __init__(self, test: Samples, validation: Samples | None) -> None:
        self.test, self.validation = test, validation

    def after_round(self, state: ServerState) -> dict[str, float]:
        every, last = state.config.evaluation.every, state.round == state.config.federation.rounds
        return self.score(state, last) if last or (every and state.round % every == 0) else {}

    def final(self, state: ServerState) -> dict[str, float]:
        """The last round's scores. They are missing only if a resume cut the run short at that round."""
        record = state.history[-1]
        if "accuracy" not in record:
            return self.score(state, last=True)
        return {name: value for name, value in record.items() if name.endswith(SCORES)}

    def score(self, state: ServerState, last: bool) -> dict[str, float]:
        torch.set_num_threads(machine.cores())  # the clients are idle now
        config = state.config
        network = state.saved_model.network(config.model.engine).to(choose_device(config.runtime.device))
        found = evaluate(network, self.test) if last or not self.validation else {}
        if self.validation:
            found |= {f"validation_{name}": value for name, value in evaluate(network, self.validation).items()}
        return found
