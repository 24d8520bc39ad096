"""Asynchronous rounds on a simulated clock.

When a job will end is known as it starts, so it is only computed in the round that it arrives in, from the model that
it started with. The checkpoint keeps the jobs and those models, which the concurrency and the staleness both bound.
"""

from typing import Any, NamedTuple

import numpy as np

from fedspike.common.seeds import generator
from fedspike.common.tensors import Arrays, ModelState, part, prefixed
from fedspike.common.wire.requests import Task
from fedspike.server.schedule.buffered import Buffered
from fedspike.server.schedule.clocked import clock_of
from fedspike.server.schedule.learning_rate import learning_rate
from fedspike.server.schedule.speeds import Speeds
from fedspike.server.schedule.synchronous import Draw, Given
from fedspike.server.state import ServerState

JOBS, MODELS = "schedule.jobs", "schedule.model"


class Job(NamedTuple):
    end: float
    client: int
    round: int
    share: float


class ClockedBuffered(Buffered):
    def __init__(self, state: ServerState) -> None:
        self.speeds = Speeds(state)
        super().__init__(state, self.speeds.paces)

    def cohort(self, state: ServerState, available: list[int], draw: Draw, attempt: int) -> list[int]:
        federation, round, now = self.config.federation, state.round + 1, clock_of(state)
        jobs = [Job(end, int(client), int(began), share) for end, client, began, share in _rows(state)]
        self.unheard = {job.client: why for job in jobs if (why := self.too_stale(round - job.round))}
        idle = np.isin(np.arange(federation.clients), np.setdiff1d(available, [job.client for job in jobs]))
        jobs, arrived = [job for job in jobs if job.client not in self.unheard], list[Job]()
        rng = generator(self.config.seed, "dispatch", round, attempt)
        while len(arrived) < federation.buffer_size and (jobs or idle.any()):
            waits = np.where(idle & (len(jobs) < federation.at_once), self.speeds.waits(now), np.inf)
            if jobs and min(jobs).end <= now + waits.min():
                jobs.remove(first := min(jobs))
                arrived.append(first)
                now = first.end
            else:
                now, client = now + float(waits.min()), int(rng.choice(np.flatnonzero(waits == waits.min())))
                idle[client], share = False, self.share_for(client)
                jobs.append(Job(self.speeds.end(client, now, share), client, round, share))
        self._state, self._jobs, self._clock = state, jobs, now
        self.given = {job.client: Given(job.round, job.share) for job in arrived}
        return sorted(self.given, key=lambda client: (-state.shard_sizes[client], client))

    def order(self, client: int, task: Task, model: ModelState) -> tuple[Task, ModelState]:
        began = self.given[client].round
        model = self._looking_ahead(model)
        if began < task.round:
            task = task.model_copy(update={"round": began, "lr": learning_rate(self.config, began)})
            model = model.like(part(self._state.kept, f"{MODELS}.{began}."))
        return self._fitted(client, task, model)

    def close(self, state: ServerState, accepted: list[int]) -> tuple[Arrays, dict[str, Any]]:
        kept = {JOBS: np.array(self._jobs, float).reshape(-1, 4)}
        for began in {job.round for job in self._jobs}:
            name = f"{MODELS}.{began}."
            sent = self._looking_ahead(state.model).arrays if began > state.round else part(state.kept, name)
            kept |= prefixed(name, sent)
        return kept, super().close(state, accepted)[1] | {"clock": self._clock}


def _rows(state: ServerState) -> list[list[float]]:
    return state.kept[JOBS].tolist() if JOBS in state.kept else []
