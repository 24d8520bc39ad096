"""Whether a credentials folder can serve, and for how much longer."""

import shlex
import ssl
from pathlib import Path

from cryptography import x509

from fedspike.common.errors import InputError
from fedspike.common.formats.credentials import days_left, expiry_notice
from fedspike.server.credentials.roster import CA_FILE, OVERLAP_FILE, SERVER_FILE, SERVER_KEY_FILE


def check_certificates(folder: Path) -> list[str]:
    """Raises InputError if no device could connect. Returns warnings."""
    command = shlex.join(["fedspike", "provision", "--credentials", str(folder)])
    renew = f"Renew it with: {command} --renew"
    ways = {
        CA_FILE: f"Replace it with: {command} --rotate-authority",
        SERVER_FILE: renew,
        OVERLAP_FILE: f"A device that still trusts the old authority then needs a new bundle. See: {command}",
    }
    for name in (SERVER_KEY_FILE, SERVER_FILE):
        if not (folder / name).exists():
            raise InputError(f"{folder / name} is missing. {renew}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(folder / SERVER_FILE, folder / SERVER_KEY_FILE)
        ends = {name: _end(folder / name) for name in ways if (folder / name).exists()}
    except PermissionError as error:
        raise InputError(f"Cannot read {SERVER_FILE} and {SERVER_KEY_FILE} in {folder}: {error.strerror}.") from None
    except (OSError, ValueError):
        raise InputError(
            f"Cannot use {SERVER_FILE} and {SERVER_KEY_FILE} in {folder}: a certificate or the key is damaged, or they "
            f"do not belong together. Remove {SERVER_KEY_FILE}. {renew}"
        ) from None
    warnings = []
    for name, end in ends.items():
        if notice := expiry_notice(end):
            warnings.append(f"{folder / name} {notice}. {ways[name]}")
            if days_left(end) < 0 and name != OVERLAP_FILE:
                raise InputError(warnings[-1])
    return warnings


def certificate_warnings(folder: Path) -> list[str]:
    """The same, for whoever only watches: what would stop a server is a warning too."""
    try:
        return check_certificates(folder)
    except InputError as error:
        return [str(error)]


def _end(path: Path) -> float:
    """Of the links, the first to end. Those that follow the server's own certificate are the same again."""
    found = x509.load_pem_x509_certificates(path.read_bytes())
    return min(own.not_valid_after_utc.timestamp() for own in (found if path.name == OVERLAP_FILE else found[:1]))
