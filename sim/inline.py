"""The server's loop and the clients' function in this one process, without Ray."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from fedspike.client.pipeline import answer
from fedspike.common.data.dataset import Samples
from fedspike.common.data.partition import held_by
from fedspike.common.events import Observer, Replied, ignore
from fedspike.common.hardware import Hardware
from fedspike.common.stages.compression import as_received
from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Task, Update
from fedspike.sim.job import Job


def run_inline(job: Job, observe: Observer = ignore) -> dict[str, Any]:
    server, data = job.open(observe)
    hardware, threads = Hardware.of(server.state.config), torch.get_num_threads()

    def shard_of(owner: int) -> Samples:
        return data.train[server.state.owners == owner]

    def ask(cohort: list[int], task: Task, model: ModelState) -> Iterator[Update]:
        for client in cohort:
            held_out = functools.partial(shard_of, held_by(client))
            parcel = server.parcel(client, task)
            yield answer(task, model, shard_of(client), client, hardware, parcel=parcel, held_out=held_out)

    def updates(cohort: list[int], task: Task) -> Iterator[Update]:
        for count, client in enumerate(cohort, start=1):
            own, model = server.schedule.order(client, task, server.state.model)
            yield from ask([client], own, as_received(model, server.state.config.compression.download))
            observe(Replied(count, len(cohort)))

    try:
        return server.run(lambda: server.absorb(updates(*server.plan())), ask)
    finally:
        server.folder.close()
        torch.set_num_threads(threads)  # a sweep's next run takes them for the most that it may use
