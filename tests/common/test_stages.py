"""A new stage needs its class and one line of `Stages`, and a server cannot reorder a device's."""

import json
from dataclasses import replace

from helpers import make_spec, model_bytes, records, settings

import fedspike
from fedspike.common.stages.order import Stages
from fedspike.common.stages.stage import Stage
from fedspike.common.wire.requests import Task
from fedspike.server.schedule import tasks


class Negated(Stage):
    @classmethod
    def of(cls, config):
        return cls()

    def seal(self, update, turn):
        return replace(update, delta={f"minus {name}": -own for name, own in update.delta.items()})

    def open(self, update, like):
        return replace(update, delta={name: -update.delta[f"minus {name}"] for name in like.weights})

    def recorded(self, record):
        return record | {"client_losses": None}


class WithNegated(Stages):
    negated: Negated | None = None


def test_a_new_stage_is_sealed_opened_and_asked_what_may_be_recorded(small_npz, train, monkeypatch):
    plain = train()
    monkeypatch.setattr(tasks, "Stages", WithNegated)
    folder = fedspike.run("quickstart", *settings(small_npz), inline=True, progress=False).folder
    assert model_bytes(folder) == model_bytes(plain)
    assert [line["client_losses"] for line in records(folder)] == [None] * 3


def test_a_device_seals_in_its_own_order_whatever_the_task_says():
    words = "compression.name=top-k", "compression.share=0.5", "faults.attack=scaled", "faults.attackers=0.1"
    task = tasks.make_task(fedspike.load_config("quickstart", *words), make_spec(), 1)
    tree = json.loads(task.model_dump_json())
    stages = Task.model_validate(tree | {"stages": dict(reversed(tree["stages"].items()))}).stages
    assert [type(stage).__name__ for stage in stages.sealing] == ["Noise", "MethodEnd", "Attack", "Compression"]
    assert stages.compression.codec.settings.share == 0.5
