"""Renewing and rotating credentials under a running server."""

import shutil

import pytest
from helpers import wait_for
from links import joined, refusal

from fedspike.client import doctor
from fedspike.client.trust import adopt_authority
from fedspike.common.errors import StoppedError
from fedspike.common.formats.authority import first_in, mark, successor
from fedspike.common.formats.credentials import read_bundle
from fedspike.server.credentials import certificates, rotation
from fedspike.server.credentials.provisioning import bundle_path, provision
from fedspike.server.credentials.roster import read_roster


@pytest.fixture
def folder(tmp_path):
    provision(tmp_path / "credentials", ["127.0.0.1"], 2)
    return tmp_path / "credentials"


def copied(folder, name):
    """As it lies on the device, where `provision` does not reach."""
    return folder.parent / shutil.copy(bundle_path(folder, name), f"{name}.json")


def taken_up(link):
    wait_for(lambda: any("certificate has changed" in note for note in link.gate.notes), 30)
    link.gate.notes.clear()


def offer_of(folder):
    return (folder / "ca.crt").read_text() + (folder / "overlap.crt").read_text()


@pytest.mark.slow
def test_an_authority_is_rotated_twice_and_no_device_is_stranded(cli, link, node_in_thread):
    present, away = (copied(link.folder, name) for name in ("device-1", "device-2"))
    old = read_bundle(away).ca
    node = node_in_thread(file=present)
    assert [cli("provision", "--rotate-authority").status for _ in range(2)] == [0, 0]
    new = (link.folder / "ca.crt").read_text()
    node.until(lambda: rotation.behind(link.folder).authority == ["device-2"])
    assert (read_bundle(present).ca, present.stat().st_mode & 0o777) == (new, 0o600)

    status, out, err = cli("provision", "--end-overlap")
    assert (status, "new authority: device-2." in out, "still holds" in err) == (1, True, True)
    node_in_thread("device-2", file=away).until(lambda: not rotation.behind(link.folder).authority)
    link.gate.notes.clear()
    assert cli("provision", "--end-overlap").status == 0
    taken_up(link)
    assert refusal(link.connect(ca=old).heartbeat)[0] == "certificate"
    assert refusal(link.connect(file=away).heartbeat)[0] == "not-joined"  # so TLS and the key have passed
    assert set(link.membership.statuses().values()) == {"online"}


@pytest.mark.slow
def test_a_device_that_cannot_store_the_authority_stays_on_the_old_one_and_is_named(link, node_in_thread):
    file = copied(link.folder, "device-1")
    node = node_in_thread(file=file)
    file.unlink()
    rotation.rotate_authority(link.folder)
    node.until(lambda: link.membership.logbook[0].problem)
    assert "cannot write the new authority" in link.membership.logbook[0].problem
    assert (rotation.behind(link.folder).authority[0], link.membership.statuses()["device-1"]) == ("device-1", "online")


def test_only_the_old_authority_can_name_the_next(folder, tmp_path):
    file = copied(folder, "device-1")
    bundle, server_key = read_bundle(file), (folder / "server.key").read_bytes()
    old, other_key = first_in(bundle.ca), certificates.new_key()
    other = certificates.authority(other_key, old.subject).decode()
    own_certificate = (folder / "server.crt").read_text()
    by_the_server = certificates.link(other_key, first_in(own_certificate), server_key).decode()
    by_itself = certificates.link(other_key, old, other_key).decode()
    rotation.rotate_authority(folder)
    real_link = (folder / "overlap.crt").read_text()
    for offer in ("junk", other, other + by_itself, other + by_the_server + own_certificate, other + real_link):
        with pytest.raises(StoppedError, match="does not vouch"):
            adopt_authority(bundle, file, offer)
    assert read_bundle(file) == bundle
    assert mark(successor(old, offer_of(folder))) == mark(first_in((folder / "ca.crt").read_text())) != mark(old)


def test_a_new_key_in_the_bundle_outlives_a_new_authority(folder):
    running = read_bundle(copied(folder, "device-1"))
    rotation.rotate_keys(folder, ["device-1"])
    file = copied(folder, "device-1")
    rotation.rotate_authority(folder)
    adopt_authority(running, file, offer_of(folder))
    assert read_bundle(file) == read_bundle(bundle_path(folder, "device-1"))
    assert read_bundle(file).key != running.key


def test_both_keys_hold_until_the_new_one_is_seen(cli, link, node_in_thread):
    old = copied(link.folder, "device-1")
    assert cli("provision", "--rotate-key", "device-1").status == 0
    assert cli("provision", "--end-overlap").status == 1
    link.connect(file=old).join()
    assert list(link.gate.present(20)) == [0]
    node_in_thread().until(lambda: not rotation.behind(link.folder).key)
    assert list(link.membership.statuses().items()) == [("device-1", "online"), ("device-2", "not joined")]
    assert cli("provision", "--end-overlap").status == 0
    assert refusal(link.connect(file=old).join)[0] == "key"
    assert [(entry.client, entry.old_keys) for entry in read_roster(link.folder).devices] == [(0, []), (1, [])]


def test_force_and_revoking_end_an_old_key_at_once(cli, link):
    old = [copied(link.folder, name) for name in ("device-1", "device-2")]
    rotation.rotate_keys(link.folder, ["device-1", "device-2"])
    provision(link.folder, revoke=["device-2"])
    assert "revoked" in refusal(link.connect(file=old[1]).join)[1]
    assert cli("provision", "--end-overlap", "--force").status == 0
    assert refusal(link.connect(file=old[0]).join)[0] == "key"
    joined(link)


@pytest.mark.slow
def test_a_running_server_takes_up_a_renewal_after_its_certificate_has_expired(cli, link, monkeypatch):
    wait_for(lambda: link.gate.certificate._stamps)
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "VALID_DAYS", -0.5)
        rotation.renew(link.folder)
    taken_up(link)
    kind, text = refusal(link.connect().join)
    assert (kind, "provision --renew" in text) == ("expired", True)
    assert cli("provision", "--renew")[::2] == (0, "")
    taken_up(link)
    joined(link)


def test_an_authority_that_ends_is_warned_of_until_its_overlap_is_over(cli, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "VALID_DAYS", 29)
        err = cli("provision", "--host", "127.0.0.1", "--devices", "1").err
    assert ("ca.crt expires on" in err, "--rotate-authority" in err) == (True, True)
    findings = doctor._server(tmp_path / "credentials/bundles/device-1.json", None)
    (_, _), (check, text) = ((own.check, own.text) for own in (next(findings), next(findings)))
    assert (check, text.startswith("Warning: it expires on")) == ("authority", True)
    err = cli("provision", "--rotate-authority").err
    assert (err.count("\n"), "overlap.crt expires on" in err) == (1, True)
    assert cli("provision", "--end-overlap", "--force")[::2] == (0, "")


def test_an_authority_that_has_expired_is_replaced_without_an_overlap(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "VALID_DAYS", -0.5)
        cli("provision", "--host", "127.0.0.1", "--devices", "1")
    status, out, err = cli("provision", "--rotate-authority")
    assert (status, "give each device its new bundle" in out, err) == (0, True, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rotate-key", "nobody", "--rotate-authority"], "no device nobody"),
        (["--renew", "--add", "barn"], "of its own"),
        (["--force"], "goes with --end-overlap"),
        (["--renew", "--credentials", "other"], "no credentials"),
    ],
)
def test_a_refused_rotation_changes_nothing(cli, folder, tmp_path, arguments, message):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    status, _, err = cli("provision", *arguments)
    assert (status, message in err, contents()) == (2, True, before)
