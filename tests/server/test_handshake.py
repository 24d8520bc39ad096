"""A server and a device of different protocols part at the handshake, and both say which of them is behind."""

import pytest
from flwr.app import ConfigRecord, Message, RecordDict

from fedspike.client.device import Device
from fedspike.client.flower import node as node_module
from fedspike.common.wire.protocol import PROTOCOL, disagreement, spoken
from fedspike.server.fleet import membership


@pytest.mark.parametrize(("number", "behind"), [(1, "server"), (2, "server"), (PROTOCOL + 1, "device")])
def test_a_device_tells_another_server_nothing_of_its_data(link, node_in_thread, monkeypatch, number, behind):
    monkeypatch.setattr(membership, "spoken", lambda: {"protocol": number})
    monkeypatch.setattr(Device, "introduce", lambda *arguments: pytest.fail("it read its data"))
    node = node_in_thread()
    node.until(lambda: node.errors)
    for said in (node.errors[0], link.notes[0]):
        assert f"and the server protocol {number}" in said
        assert said.endswith(f"Upgrade fedspike on the {behind}.")


@pytest.mark.parametrize(("number", "behind"), [(1, "device"), (2, "device"), (PROTOCOL + 1, "server")])
def test_a_server_refuses_another_device_that_answers(link, node_in_thread, monkeypatch, number, behind):
    def app(message, context):
        about = {"protocol": number, "version": "9.9", "samples": 2, "fingerprint": "a"}
        return Message(RecordDict({"hello": ConfigRecord(about)}), reply_to=message)

    monkeypatch.setattr(node_module, "build_app", lambda site_of: app)
    node = node_in_thread()
    node.until(lambda: node.errors)
    for said in (node.errors[0], link.notes[0]):
        assert f"it speaks protocol {number} (fedspike 9.9)" in said
        assert said.endswith(f"Upgrade fedspike on the {behind}.")


def test_an_earlier_problem_does_not_hide_another_protocol(link, node_in_thread, tmp_path, monkeypatch):
    monkeypatch.setattr("fedspike.server.fleet.membership.RECHECK_SECONDS", 0)
    node = node_in_thread(data=tmp_path / "missing.npz", stay=True)
    monkeypatch.setattr(membership, "spoken", lambda: {"protocol": 1})
    node.until(lambda: "Upgrade fedspike on the server." in node.said[-1])


def test_releases_of_one_protocol_work_together():
    assert disagreement(spoken() | {"version": "9.9"}, spoken()) is None
    assert disagreement({"protocol": "three"}, spoken()).endswith("on the device.")
