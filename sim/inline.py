"""The server's loop and the clients' function in this one process, without Ray."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from fedspike.client.pipeline import answer
from fedspike.common.data.dataset import Samples
from fedspike.common.data.split.partition import held_by
from fedspike.common.events import Observer, Replied, ignore
from fedspike.common.hardware import Hardware
from fedspike.common.tensors import ModelState
from fedspike.common.wire.download import narrowed, widened
from fedspike.common.wire.requests import Score, Survey
from fedspike.common.wire.update import Parcel, Update
from fedspike.server.round import Server
from fedspike.sim.job import Job


def run_inline(job: Job, observe: Observer = ignore) -> dict[str, Any]:
    run, data = job.open(observe)
    server, hardware, threads = Server(run), Hardware.of(run.state.config), torch.get_num_threads()

    def shard_of(owner: int) -> Samples:
        return data.train[server.state.owners == owner]

    def ask(clients: list[int], request: Survey | Score, model: ModelState) -> Iterator[Update]:
        for client in clients:
            parcel = server.memories.parcel(client) if request.is_personal else Parcel()
            held_out = functools.partial(shard_of, held_by(client))
            yield answer(request, model, shard_of(client), client, hardware, parcel=parcel, held_out=held_out)

    def updates(cohort: list[int]) -> Iterator[Update]:
        for count, client in enumerate(cohort, start=1):
            task, model = server.order(client, server.state.model)
            model = model.like(widened(narrowed(model, run.state.config.compression.download)))
            parcel = replace(server.memories.parcel(client), extras=server.planned.extras)
            yield answer(task, model, shard_of(client), client, hardware, parcel=parcel)
            observe(Replied(count, len(cohort)))

    try:
        return server.run(lambda: server.absorb(updates(server.plan()[0])), ask)
    finally:
        server.folder.close()
        torch.set_num_threads(threads)  # a sweep's next run takes them for the most that it may use
