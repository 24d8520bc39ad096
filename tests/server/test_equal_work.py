"""A comparison gives each side the same work, and bills each for all that it sends."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import settings
from rounds import started

import fedspike
from fedspike.client.pipeline import answer
from fedspike.client.training.trainer import Trainer
from fedspike.common.events import ignore
from fedspike.common.hardware import Hardware


def played(small_npz, out, *words, rounds=1, version=2):
    """The server after so many rounds, and the bytes of the model and the extras that its last client got."""
    server, data = started(fedspike.load_config({"version": version}, *settings(small_npz, *words)), out, ignore)
    for _ in range(rounds):
        (cohort, task), state = server.plan(), server.state
        parcels = {client: replace(server.memories.parcel(client), extras=server.planned.extras) for client in cohort}
        server.absorb(
            answer(task, state.model, data.train[state.owners == k], k, Hardware("cpu"), parcel=parcels[k])
            for k in cohort
        )
    server.folder.close()
    return server, sum(own.nbytes for own in (*state.model.arrays.values(), *parcels[cohort[-1]].extras.values()))


@pytest.mark.parametrize("batch", [20, 90], ids=["shards of several batches", "shards under one batch"])
def test_with_fixed_steps_the_centralised_baseline_trains_as_much_as_a_cohort(small_npz, tmp_path, monkeypatch, batch):
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch: seen.append(len(batch)) or step(self, batch))
    words = "train.steps=1" if batch > 60 else "train.steps=2", f"train.batch_size={batch}"
    played(small_npz, tmp_path / "federated", *words, "partition.scheme=iid")
    federated = sum(seen)
    seen.clear()
    played(small_npz, tmp_path / "centralised", *words, "federation.centralised=true")
    assert sum(seen) == federated == (180 if batch > 60 else 120)
    seen.clear()
    played(small_npz, tmp_path / "stored", *words, "federation.centralised=true", version=1)
    assert sum(seen) == (90 if batch > 60 else 40)


@pytest.mark.parametrize("method", ["fedavg", "scaffold", "fedbn"])
def test_the_clock_bills_the_bytes_that_go_each_way(small_npz, tmp_path, method):
    links = "fleet.upload_mbps=1", "fleet.download_mbps=4", "fleet.samples_per_second=1e9"
    server, down = played(small_npz, tmp_path / "run", *links, f"method.name={method}", "train.steps=1", rounds=2)
    (took,), last = np.diff([record["clock"] for record in server.state.history]), server.state.history[-1]
    up = last["upload_bytes"] / len(last["clients"])
    assert took == pytest.approx(8e-6 * (down / 4 + up), rel=1e-5)
