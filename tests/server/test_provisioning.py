import json
import shlex
import shutil
import stat

import numpy as np
import pytest
from cryptography import x509
from helpers import settings

from fedspike import InputError, load_config
from fedspike.common.data.sources import load_dataset
from fedspike.common.data.split.partition import assign_owners
from fedspike.common.formats.credentials import Address, read_bundle
from fedspike.server.credentials import certificates
from fedspike.server.credentials.roster import read_roster


@pytest.fixture
def folder(cli, tmp_path):
    status, out, _ = cli("provision", "--host", "hub.example:7000", "--host", "192.0.2.7", "--devices", "2")
    assert (status, "KEY" in out) == (0, False)
    return tmp_path / "credentials"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def hosts(folder):
    certificate = x509.load_pem_x509_certificate((folder / "server.crt").read_bytes())
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate((folder / "ca.crt").read_bytes()))
    return [
        str(name.value) for name in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    ]


def test_one_command_makes_everything_and_keeps_secrets_private(folder):
    secret = {path.name for path, content in contents(folder).items() if b"PRIVATE KEY" in content}
    private = {path.name for path in contents(folder) if stat.S_IMODE(path.stat().st_mode) == 0o600}
    assert secret == private == {"ca.key", "server.key", "device-1.json", "device-2.json"}
    assert hosts(folder) == ["hub.example", "192.0.2.7", "localhost", "127.0.0.1"]
    one, two = (read_bundle(folder / f"bundles/device-{number}.json") for number in (1, 2))
    assert (one.client, two.client, one.address(), one.key != two.key) == (0, 1, ("hub.example", 7000), True)
    assert "PRIVATE" not in repr(one)


def test_provisioning_again_replaces_no_key(cli, folder):
    before = contents(folder)
    assert cli("provision", "--devices", "2").status == 0
    assert contents(folder) == before
    assert cli("provision", "--host", "new.example").status == 0
    assert {path.name for path, content in contents(folder).items() if content != before[path]} == {
        "server.crt",
        "devices.json",
    }
    assert hosts(folder)[:2] == ["new.example", "hub.example"]


def test_devices_are_added_and_revoked_and_no_number_is_reused(cli, folder):
    old = read_bundle(folder / "bundles/device-1.json")
    assert cli("provision", "--add", "barn", "--revoke", "device-2").status == 0
    assert cli("provision", "--revoke", "device-1", "--add", "device-1", "--devices", "2").status == 0
    assert [(entry.client, entry.name) for entry in read_roster(folder).active] == [(2, "barn"), (3, "device-1")]
    assert sorted(path.stem for path in (folder / "bundles").iterdir()) == ["barn", "device-1"]
    assert read_bundle(folder / "bundles/device-1.json").key != old.key


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--add", "../x"], "only letters"),
        (["--add", "Device-1"], "already"),
        (["--add", "new", "--revoke", "nobody"], "no device nobody"),
        (["--host", "0.0.0.0"], "devices can reach"),
        *[
            (["--host", host], "HOST or HOST:PORT")
            for host in ("a b", "127.0.0.300", "1.2.3", "a..b", "1.2.3.4:1:2", "a:0")
        ],
        (["--credentials", "other", "--devices", "1"], "Give --host"),
    ],
)
def test_a_refused_command_changes_nothing(cli, folder, arguments, message):
    before = contents(folder.parent)
    status, _, err = cli("provision", *arguments)
    assert (status, message in err, contents(folder.parent)) == (2, True, before)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("pi", ("pi", 1)),
        ("https://pi:2/", ("pi", 2)),
        ("[::1]:2", ("::1", 2)),
        ("fe80::1", ("fe80::1", 1)),
        ("[::1]", ("::1", 1)),
    ],
)
def test_addresses(text, address):
    assert Address.parse(text, 1, "it") == address == Address.parse(str(Address(*address)), 9, "it")


def test_a_bundle_survives_windows_and_a_damaged_one_is_not_quoted(folder, tmp_path):
    path, copy = folder / "bundles/device-1.json", tmp_path / "copy.json"
    text = path.read_text()
    copy.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_bundle(copy) == read_bundle(path)
    for damaged, message in ((text[:-30], "damaged"), (text.replace('"version": 1', '"version": 2'), "Upgrade")):
        copy.write_text(damaged)
        with pytest.raises(InputError, match=message) as refusal:
            read_bundle(copy)
        assert json.loads(text)["key"].splitlines()[1][:20] not in str(refusal.value)


def test_credentials_of_format_1_still_open(cli, folder):
    """The layout of release 0.1.0, spelt out here since no private key belongs in the repository."""
    key, ca = json.loads((folder / "bundles/device-1.json").read_text())["key"], (folder / "ca.crt").read_text()
    bundle = {"version": 1, "name": "old", "client": 0, "server": "hub.example:7000", "ca": ca, "key": key}
    (folder / "bundles/old.json").write_text(json.dumps(bundle))
    entry = {"client": 0, "name": "old", "public_key": read_roster(folder).devices[0].public_key, "revoked": False}
    (folder / "devices.json").write_text(
        json.dumps({"version": 1, "hosts": ["hub.example"], "port": 7000, "devices": [entry]})
    )
    assert read_bundle(folder / "bundles/old.json").address() == ("hub.example", 7000)
    assert cli("provision", "--add", "new").status == 0
    assert [entry.name for entry in read_roster(folder).active] == ["old", "new"]


def test_partition_writes_the_simulations_shards(cli, small_npz, tmp_path):
    assert cli("partition", *settings(small_npz)).status == 0
    config = load_config("edge", *settings(small_npz))
    data = load_dataset(config.data)
    owners = assign_owners(data.train, config)
    for client in range(5):
        with np.load(f"shards/device-{client + 1}.npz") as shard:
            assert sorted(shard.files) == ["classes", "x_train", "y_train"]
            assert np.array_equal(shard["x_train"], data.train[owners == client].values)
    assert cli("partition", *settings(small_npz)).status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--credentials", "nowhere"], "fedspike provision"),
        (["serve"], "would wait for 3 devices, but"),
        (["serve", "network.wait_for=2", "network.quorum=4"], "network.quorum is 4"),
        (["serve", "network.wait_for=2", "data.source=none"], "data.classes must list"),
        (["serve", "network.wait_for=2", "--listen", "127.0.0.1", "data.validation=0.1"], "does not hold"),
        (["run", "--inline", "data.source=none", "data.classes=[a, b]"], "Only `fedspike serve`"),
        (["join", "credentials/ca.crt", "--data", "."], "not a device's bundle"),
        (["join", "credentials/bundles/device-1.json", "--data", "nowhere"], "--data"),
        (["testbed", "federation.clients=100000"], "MiB are free"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, folder, tmp_path, arguments, message):
    status, _, err = cli(*arguments)
    assert (status, err.count("\n"), message in err) == (2, 1, True), err
    shutil.rmtree(folder)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("lost", ["server.key", "server.crt"])
def test_a_missing_server_file_is_named_and_the_advice_restores_it(cli, folder, lost):
    (folder / lost).unlink()
    status, _, err = cli("provision", "--revoke", "device-2")
    assert (status, f"{lost} is missing" in err, len(read_roster(folder).active)) == (2, True, 1)
    assert cli(*shlex.split(err.partition("Renew it with: fedspike ")[2])).status == 0


def test_a_certificate_is_warned_of_a_month_ahead_and_refused_once_it_has_expired(cli, folder, monkeypatch):
    assert cli("provision").err == ""
    monkeypatch.setattr(certificates, "VALID_DAYS", 29)
    status, _, err = cli("provision", "--host", "hub.example")
    assert (status, "server.crt expires on" in err) == (0, True)
    monkeypatch.setattr(certificates, "VALID_DAYS", -0.5)
    cli("provision", "--host", "hub.example")
    status, _, err = cli("serve", "federation.clients=2", "federation.per_round=2", "--listen", "127.0.0.1:1")
    assert (status, "server.crt expired on" in err) == (2, True)


def test_each_container_claims_one_device_and_keeps_it_over_a_restart(cli, small_npz, tmp_path):
    def claim(name):
        (tmp_path / name).mkdir(exist_ok=True)
        status = cli("claim-device", "setup/unclaimed", name).status
        return status or read_bundle(tmp_path / name / "bundle.json").name

    setup = "prepare-volumes", "setup", "server"
    assert cli(*setup, 2, f"data.source={small_npz}").status == 0
    assert [claim(name) for name in "aabca"] == ["device-1", "device-1", "device-2", 2, "device-1"]
    assert cli(*setup, 11, f"data.source={small_npz}").status == 0
    assert [claim(name) for name in "bac"] == ["device-2", "device-1", "device-10"]
