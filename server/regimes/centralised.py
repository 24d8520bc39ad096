"""The baseline without a federation: one client holds all the data, and trains on as much a round as a cohort would."""

import math
from dataclasses import replace

from fedspike.common.config.schema import AggregationConfig
from fedspike.common.rules.weighted_mean import WeightedMean
from fedspike.common.stages.order import Stages
from fedspike.common.wire.requests import Task
from fedspike.server.fleet.pace import samples_shown
from fedspike.server.regimes.regime import Regime
from fedspike.server.state import ServerState


def centralised(regime: Regime) -> Regime:
    return replace(
        regime,
        aggregation=AggregationConfig(),
        least_updates=1,
        dropout=0,
        cohort=lambda state, round: [0],
        task=lambda state, task: _pooled(state, regime.task(state, task)),
        rule=lambda state, round: WeightedMean(round),
    )


def _pooled(state: ServerState, task: Task) -> Task:
    federation, train, pooled = state.config.federation, state.config.train, int(state.shard_sizes[0])
    task = task.model_copy(update={"stages": Stages()})
    if not train.steps:
        return task.model_copy(update={"share": federation.per_round / federation.clients})
    if not federation.cohort_steps:
        return task
    samples = federation.per_round * samples_shown(train, math.ceil(pooled / federation.clients))
    steps = math.ceil(samples / state.largest_batch)
    return task.model_copy(update={"train": train.model_copy(update={"steps": steps})})
