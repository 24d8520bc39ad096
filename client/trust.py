"""Following the federation's authority when it is rotated."""

from pathlib import Path

from fedspike.common.errors import InputError, StoppedError
from fedspike.common.formats.authority import as_pem, first_in, mark, successor
from fedspike.common.formats.credentials import Bundle, read_bundle, write_bundle
from fedspike.common.formats.files import sync_folder


def adopt_authority(bundle: Bundle, path: Path | None, offer: str) -> Bundle:
    """It is on the disk before it is used, or a restart after the overlap's end would strand the device."""
    old = first_in(bundle.ca)
    if not (new := successor(old, offer)):
        raise StoppedError("it refuses the new authority, for which the one that it trusts does not vouch")
    change = {"ca": as_pem(new).decode()}
    if not (path and _store(path.resolve(), {mark(old), mark(new)}, change)):
        raise StoppedError("it cannot write the new authority into its bundle. Let it, or give it a new bundle")
    return bundle.model_copy(update=change)


def _store(path: Path, expected: set[str], change: dict[str, str]) -> bool:
    """Into the file as it is now, since its owner may have put a new key there."""
    try:
        if not path.is_file() or mark(first_in((stored := read_bundle(path)).ca)) not in expected:
            return False
        if stored.ca != change["ca"]:
            write_bundle(path, stored.model_copy(update=change))
            sync_folder(path.parent)
    except (OSError, InputError):
        return False
    return True
