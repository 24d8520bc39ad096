"""Signals over the network: a real server on loopback, and nodes that read their own raw files."""

import shutil
import threading
from concurrent.futures import Future

import pytest
from helpers import records
from links import hanging_up
from signals import PRESETS, SMALL, lay_out, series_first

import fedspike
from benchmarks.network.lab import free_port
from fedspike.client.device import Device
from fedspike.client.flower.connection import Connection
from fedspike.client.flower.node import Node
from fedspike.common.events import ignore
from fedspike.common.formats.credentials import read_bundle
from fedspike.common.hardware import Hardware
from fedspike.server.credentials.provisioning import bundle_path, device_name, provision
from fedspike.server.flower.serving import serve


def in_background(work, *arguments):
    """In a thread that cannot keep the tests from ending, as a node that waits for a dead server would."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@pytest.mark.slow
@series_first
def test_devices_learn_from_their_own_recordings_and_get_the_model(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("fedspike.client.low_memory.give_back", lambda: None)
    root, credentials, address = lay_out(kind, "all"), tmp_path / "credentials", f"127.0.0.1:{free_port()}"
    for owner in "xy":
        for label in "ab":
            shutil.move(root / label / owner, tmp_path / owner / label)
    provision(credentials, [address], 2)
    words = f"data.source={root}", *SMALL[:2], "federation.clients=2", "federation.per_round=2", "federation.rounds=8"
    config = fedspike.load_config(PRESETS[kind], *words, "train.steps=3")

    def join(client):
        bundle = read_bundle(bundle_path(credentials, device_name(client)))
        device = Device(str(tmp_path / "xy"[client]), tmp_path / bundle.name, Hardware("cpu"))
        return Node(Connection(bundle, bundle.address(None)), device, client).run(patience=120)

    with hanging_up():
        server = in_background(serve, config, credentials, tmp_path / "run", address, ignore)
        summary, *models = (side.result(300) for side in [server, *(in_background(join, client) for client in (0, 1))])
    assert [line["client_samples"] for line in records(tmp_path / "run")] == [[20, 20]] * 8
    assert summary["accuracy"] > 0.9
    files = [next((root / label).glob("z/4.*")) for label in "ab"]
    for model in models:
        assert [row["label"] for row in fedspike.predict(model, files)] == ["a", "b"]
