"""A SuperLink behind its gate in this process, on loopback, and connections to it."""

import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from helpers import make_spec, wait_for

from fedspike import InputError
from fedspike.client.device import Device
from fedspike.client.flower import proxy
from fedspike.client.flower.connection import Connection, LinkError
from fedspike.client.flower.node import Node
from fedspike.common.events import Note
from fedspike.common.formats.credentials import Address, read_bundle
from fedspike.common.hardware import Hardware
from fedspike.common.wire.requests import Hello
from fedspike.server.credentials.provisioning import bundle_path, provision
from fedspike.server.fleet.membership import Membership
from fedspike.server.flower import gate as gate_module
from fedspike.server.flower import superlink as superlink_module
from fedspike.server.flower.superlink import listen, superlink

SPEC = make_spec().model_copy(update={"classes": ("cat", "dog", "eel")})


@pytest.fixture
def bundle_on_offer(request, monkeypatch):
    if hasattr(request, "param"):
        monkeypatch.setattr(superlink_module, "shim_bundle", lambda: request.param)


@contextmanager
def hanging_up():
    """Closes the connections that are made inside it. A server that stops would wait a second for them."""
    with ExitStack() as clients:

        def http_client(*arguments):
            client = proxy.http_client(*arguments)
            clients.callback(client.close)
            return client

        with patch("fedspike.client.flower.connection.http_client", http_client):
            yield


@pytest.fixture
def link(tmp_path, monkeypatch, bundle_on_offer):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("FLWR_DATABASE", str(tmp_path / "users-own.db"))  # which the server must leave alone
    monkeypatch.setattr(gate_module, "TAKEOVER_SECONDS", 0.5)
    monkeypatch.setattr("fedspike.server.flower.held_polls.HOLD_SECONDS", 0.1)
    folder = tmp_path / "credentials"
    provision(folder, ["127.0.0.1"], 2)
    with (
        listen(Address("127.0.0.1", 0)) as listener,
        superlink(listener, folder, 100_000) as (grid, gate),
        hanging_up(),
    ):
        address, notes = Address(*listener.getsockname()), []

        def connect(name="device-1", to=address, file=None, **changes):
            file = file or bundle_path(folder, name)
            return Connection(read_bundle(file).model_copy(update=changes), to, file)

        greeting = Hello(spec=SPEC, batch_size=4)
        membership = Membership(
            grid, gate, greeting, 20, lambda event: notes.extend([event.text] if isinstance(event, Note) else [])
        )
        yield SimpleNamespace(
            folder=folder, grid=grid, gate=gate, address=address, connect=connect, membership=membership, notes=notes
        )


def refusal(action):
    with pytest.raises(LinkError) as error:
        action()
    return error.value.kind, str(error.value)


def joined(link, name="device-1"):
    connection = link.connect(name)
    connection.join()
    return connection, link.gate.present(20)[int(name[-1]) - 1].node


@pytest.fixture
def node_in_thread(link, tmp_path, monkeypatch):
    """Starts a real node, and waits until the server has judged it."""
    monkeypatch.setattr("fedspike.client.low_memory.give_back", lambda: None)
    threads = {}

    def until(condition):
        wait_for(lambda: link.membership.update() or condition(), 30)

    def start(name="device-1", data=None, file=None, stay=False):
        client, said, errors = int(name[-1]) - 1, [], []
        np.savez(tmp_path / f"{name}.npz", x_train=np.full((2, 8, 8), client, np.uint8), y_train=["dog", "eel"])
        device = Device(str(data or tmp_path / f"{name}.npz"), tmp_path / name, Hardware("cpu", "reference"))
        device.observe = lambda note: said.append(note.text)
        node = Node(link.connect(name, file=file), device, client, stay=stay)

        def run():
            try:
                node.run(patience=0)
            except InputError as error:
                errors.append(str(error))

        threads[name] = threading.Thread(target=run, daemon=True)
        threads[name].start()
        until(lambda: link.membership.statuses()[name] in ("online", "refused", "failing"))
        return SimpleNamespace(device=device, said=said, errors=errors, until=until)

    yield start
    provision(link.folder, revoke=list(threads))
    for thread in threads.values():
        thread.join(10)
