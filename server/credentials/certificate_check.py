"""Whether a credentials folder can serve, and for how much longer."""

import shlex
import ssl
from pathlib import Path

from cryptography import x509

from fedspike.common.errors import InputError
from fedspike.common.formats.credentials import days_left, expiry_notice
from fedspike.server.credentials.roster import CA_FILE, SERVER_FILE, SERVER_KEY_FILE, read_roster


def check_certificates(folder: Path) -> list[str]:
    """Raises InputError if no device could connect. Returns warnings."""
    host = read_roster(folder).hosts[0]
    command = shlex.join(["fedspike", "provision", "--credentials", str(folder), "--host", host])
    renew = f"Renew it with: {command}"
    for name in (SERVER_KEY_FILE, SERVER_FILE):
        if not (folder / name).exists():
            raise InputError(f"{folder / name} is missing. {renew}")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(folder / SERVER_FILE, folder / SERVER_KEY_FILE)
        ends = {name: _end(folder / name) for name in (CA_FILE, SERVER_FILE) if (folder / name).exists()}
    except PermissionError as error:
        raise InputError(f"Cannot read {SERVER_FILE} and {SERVER_KEY_FILE} in {folder}: {error.strerror}.") from None
    except (OSError, ValueError):
        raise InputError(
            f"Cannot use {SERVER_FILE} and {SERVER_KEY_FILE} in {folder}: a certificate or the key is damaged, or they "
            f"do not belong together. Remove {SERVER_KEY_FILE}. {renew}"
        ) from None
    ways = {CA_FILE: "Provision a new folder, and give each device its new bundle.", SERVER_FILE: renew}
    warnings = []
    for name, end in ends.items():
        if notice := expiry_notice(end):
            warnings.append(f"{folder / name} {notice}. {ways[name]}")
            if days_left(end) < 0:
                raise InputError(warnings[-1])
    return warnings


def certificate_warnings(folder: Path) -> list[str]:
    """The same, for whoever only watches: what would stop a server is a warning too."""
    try:
        return check_certificates(folder)
    except InputError as error:
        return [str(error)]


def _end(path: Path) -> float:
    return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc.timestamp()
