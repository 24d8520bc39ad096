"""The baseline without a federation: one client holds all the data, and trains on as much a round as a cohort would."""

import math

from fedspike.common.config.schema import AggregationConfig, Config, NoiseConfig
from fedspike.common.plugins.contexts import Round
from fedspike.common.wire.update import Task
from fedspike.server.fleet.pace import samples_shown
from fedspike.server.regimes.plain import Plain
from fedspike.server.state import ServerState


class Centralised(Plain):
    def __init__(self, config: Config) -> None:
        self.aggregation, self.least_updates = AggregationConfig(), 1

    def cohort(self, state: ServerState, round: Round) -> list[int]:
        return [0]

    def absent(self, state: ServerState, cohort: list[int], attempt: int) -> list[int]:
        return []

    def task(self, state: ServerState) -> Task:
        federation, train, pooled = state.config.federation, state.config.train, int(state.shard_sizes[0])
        task = super().task(state).model_copy(update={"noise": NoiseConfig()})
        if not train.steps:
            return task.model_copy(update={"share": federation.per_round / federation.clients})
        samples = federation.per_round * samples_shown(train, math.ceil(pooled / federation.clients))
        steps = math.ceil(samples / state.largest_batch)
        return task.model_copy(update={"train": train.model_copy(update={"steps": steps})})
