import os
import socket
import threading

import pytest

from fedspike import InputError
from fedspike.client.flower.connection import Connection, LinkError
from fedspike.client.flower.proxy import proxy_for
from fedspike.common.formats.credentials import Address, read_bundle
from fedspike.server.credentials.provisioning import bundle_path, provision


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def bundle(tmp_path):
    provision(tmp_path, ["127.0.0.1:1"], 1)
    return read_bundle(bundle_path(tmp_path, "device-1"))


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("10.1.2.3", True),
        ("11.1.2.3", False),
        ("fd00::7", True),
        ("::1", True),
        ("hub.lab.example", True),
        ("notlab.example", False),
        ("one.example", True),
        ("two.example", False),
    ],
)
def test_no_proxy_takes_networks_addresses_and_domains(monkeypatch, host, direct):
    monkeypatch.setenv("https_proxy", "127.0.0.1:2")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, fd00::/8,[::1],*.lab.example,one.example:9443,two.example:80")
    assert proxy_for(Address(host, 9443)) == (None if direct else "http://127.0.0.1:2")


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_a_socks_proxy_is_spoken_to_and_its_failure_explained(monkeypatch, bundle, scheme):
    heard = []

    def answer():
        with proxy.accept()[0] as peer:
            heard.append(peer.recv(3))
            peer.sendall(b"nonsense")

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "fd00::/8,[::1]")
        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(LinkError, match="no_proxy can exempt"):
            Connection(bundle, bundle.address()).heartbeat()
    assert heard == [b"\x05\x01\x00"]


def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(monkeypatch, bundle):
    monkeypatch.setenv("all_proxy", "socks4://user:secret@127.0.0.1:2")
    with pytest.raises(InputError, match="http, https or socks5") as refusal:
        Connection(bundle, bundle.address())
    assert "secret" not in str(refusal.value)
