"""The server's loop and the clients' function in this one process, without Ray."""

from collections.abc import Iterator
from typing import Any

from fedspike.client.pipeline import answer
from fedspike.common.compression import narrowed, widened
from fedspike.common.events import Observer, Replied, ignore
from fedspike.common.hardware import Hardware
from fedspike.common.tensors import ModelState
from fedspike.common.update import Task, Update
from fedspike.sim.job import Job


def run_inline(job: Job, observe: Observer = ignore) -> dict[str, Any]:
    server, data = job.open(observe)
    hardware = Hardware.of(server.state.config)

    def updates(cohort: list[int], task: Task) -> Iterator[Update]:
        state = server.state
        model = ModelState.of(widened(narrowed(state.model, state.config.compression.download)))
        for count, client in enumerate(cohort, start=1):
            yield answer(task, model, data.train[state.owners == client], client, hardware)
            observe(Replied(count, len(cohort)))

    try:
        return server.run(lambda: server.absorb(updates(*server.plan())))
    finally:
        server.folder.close()
