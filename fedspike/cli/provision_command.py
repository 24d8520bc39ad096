"""`fedspike provision`: making, renewing and rotating a federation's credentials."""

from pathlib import Path
from typing import Annotated

import typer

from fedspike.cli.arguments import DEFAULT_CREDENTIALS, Credentials, absolute
from fedspike.cli.terminal import command, result, say, short
from fedspike.common.errors import InputError, RunError, some


def provision(
    credentials: Credentials = DEFAULT_CREDENTIALS,
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST[:PORT]", help="An address at which devices reach this server. May be repeated."),
    ] = None,
    devices: Annotated[int, typer.Option(min=0, max=10_000, metavar="N", help="Make device-1 to device-N.")] = 0,
    add: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Add a device of this name.")] = None,
    revoke: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Revoke a device's key.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Renew the server's certificate.")] = False,
    rotate_authority: Annotated[
        bool, typer.Option("--rotate-authority", help="Make a new authority, which the devices take by themselves.")
    ] = False,
    rotate_key: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Give a device a new bundle, while its old one holds.")
    ] = None,
    end_overlap: Annotated[
        bool, typer.Option("--end-overlap", help="Withdraw the old keys and authorities that no device needs.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="With --end-overlap: also those that are needed.")] = False,
) -> None:
    """Make, change, renew or rotate a federation's credentials, and list its devices."""
    from fedspike.common.formats.credentials import Address
    from fedspike.server.credentials import provisioning, rotation
    from fedspike.server.credentials.certificate_check import check_certificates

    if force and not end_overlap:
        raise InputError("--force goes with --end-overlap.")
    if (renew or rotate_authority or rotate_key or end_overlap) and (host or devices or add or revoke):
        raise InputError("Renew or rotate in a command of its own, without --host, --devices, --add and --revoke.")
    folder = absolute(credentials)
    option = [] if credentials == DEFAULT_CREDENTIALS else ["--credentials", short(folder)]
    _rotate(folder, renew, rotate_authority, rotate_key or [])
    if end_overlap:
        rotation.end_overlap(folder, force)
    roster, new = provisioning.provision(folder, host or [], devices, add or [], revoke or [])
    result(f"Server: {Address(roster.hosts[0], roster.port)}, with a certificate for {', '.join(roster.hosts)}")
    for entry in roster.devices:
        state = "revoked" if entry.revoked else short(provisioning.bundle_path(folder, entry.name))
        mark = "  (new)" if entry in new or (entry.name in (rotate_key or ()) and not entry.revoked) else ""
        result(f"  client {entry.client:<4}{entry.name:<16} {state}{mark}")
    for warning in check_certificates(folder):
        say(warning)
    _tell_of_overlap(folder, option, end_overlap)
    if new:
        count = len(roster.active)
        size = [] if count == 3 else [f"federation.clients={count}", f"federation.per_round={count}"]
        result("\nEach bundle holds a private key: copy it to its own device only. Then run")
        result(f"  on the server  {command('serve', 'edge', *size, *option)}")
        result(f"  on a device    fedspike join {new[0].name}.json --data FOLDER")


def _rotate(folder: Path, renew: bool, authority: bool, keys: list[str]) -> None:
    from fedspike.server.credentials import rotation

    if keys:  # first, since a wrong name must change nothing
        rotation.rotate_keys(folder, keys)
        result(f"Copy its new bundle to {some(keys, 10)}, and restart the device there. The old key still holds.")
    if authority and rotation.rotate_authority(folder):
        result("There is a new authority. Each device takes it from the running server, and the old one still holds.")
    elif authority:
        result("There is a new authority. The old one has expired, so give each device its new bundle.")
    elif renew:
        rotation.renew(folder)
        result("The server's certificate is renewed. A running server takes it up, and the devices need nothing.")


def _tell_of_overlap(folder: Path, option: list[str], asked_to_end: bool) -> None:
    from fedspike.server.credentials import rotation

    if not rotation.in_overlap(folder):
        return result("No old key or authority holds any more.") if asked_to_end else None
    for what, names in rotation.behind(folder)._asdict().items():
        if names:
            result(f"Not yet seen with the new {what}: {some(names, 20)}.")
    if asked_to_end:
        raise RunError("What those devices need still holds. Wait for them, revoke them, or strand them with --force.")
    result(f"Once all have moved on, withdraw what is old: {command('provision', *option, '--end-overlap')}")
