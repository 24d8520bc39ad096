"""The server's loop and the clients' function in this one process, without Ray."""

from typing import Any

from fedspike.client.pipeline import answer
from fedspike.client.training import Hardware
from fedspike.common.events import Observer, Replied, ignore
from fedspike.sim.job import Job


def run_inline(job: Job, observe: Observer = ignore) -> dict[str, Any]:
    server, data = job.open(observe)
    hardware = Hardware.of(server.state.config)

    def play_round() -> None:
        cohort, task = server.plan()
        state, updates = server.state, []
        for client in cohort:
            updates.append(answer(task, state.model, data.train[state.owners == client], client, hardware))
            observe(Replied(len(updates), len(cohort)))
        server.absorb(updates)

    try:
        return server.run(play_round)
    finally:
        server.folder.close()
