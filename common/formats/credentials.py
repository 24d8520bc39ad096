"""A device's credential bundle: one JSON file with its key, the server's address and the CA to trust."""

import ipaddress
import re
import ssl
import time
from pathlib import Path
from typing import Annotated, NamedTuple

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import BaseModel, ConfigDict, Field

from fedspike.common.errors import InputError
from fedspike.common.formats.authority import first_in
from fedspike.common.formats.files import write_atomically

FORMAT_VERSION = 1
DEFAULT_PORT = 9443
MAX_BUNDLE_BYTES = 64 * 1024
NOTICE_DAYS = 30
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int, origin: str) -> "Address":
        """HOST, HOST:PORT, [IPV6]:PORT, or any of them after https://."""
        bare = text.strip().removeprefix("https://").rstrip("/")
        host, colon, port = bare.rpartition(":")
        if not colon or (":" in host and not host.endswith("]")):
            host, port = bare, str(default_port)
        host = host.strip("[]")
        if not (_is_host(host) and port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(f"{origin} is '{text}', but it must be HOST or HOST:PORT, such as 192.168.1.20:9443.")
        return cls(host, int(port))


def _is_host(text: str) -> bool:
    try:
        return "%" not in str(ipaddress.ip_address(text))
    except ValueError:  # a name, then, whose last part is never a number
        return bool(re.fullmatch(r"([\w-]{1,63}\.)*(?!\d+$)[\w-]{1,63}", text, re.ASCII))


class Bundle(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = FORMAT_VERSION
    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    client: int
    server: str
    ca: str
    key: str = Field(repr=False)

    def private_key(self) -> ec.EllipticCurvePrivateKey:
        key = load_pem_private_key(self.key.encode(), password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        return key

    def tls(self) -> ssl.SSLContext:
        """Trusts the federation's own CA, and no other."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.ca)
        return context

    def address(self, override: str | None = None) -> Address:
        stored = Address.parse(self.server, DEFAULT_PORT, "The bundle's server")
        return Address.parse(override, stored.port, "--server") if override else stored


def days_left(end: float) -> float:
    return (end - time.time()) / 86400


def expiry_notice(end: float) -> str | None:
    """For a certificate that ends at this time, if that is near or past."""
    if days_left(end) > NOTICE_DAYS:
        return None
    verb = "expired" if days_left(end) < 0 else "expires"
    return f"{verb} on {time.strftime('%Y-%m-%d', time.gmtime(end))}"


class Versioned(BaseModel):
    version: int


def write_bundle(path: Path, bundle: Bundle) -> None:
    write_atomically(path, bundle.model_dump_json(indent=2).encode(), secret=True)


def read_bundle(path: Path) -> Bundle:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BUNDLE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the bundle {path}: {error.strerror}.") from None
    try:
        text = content.decode("utf-8-sig")
        if (version := Versioned.model_validate_json(text).version) == FORMAT_VERSION:
            bundle = Bundle.model_validate_json(text)
            bundle.private_key(), bundle.tls(), first_in(bundle.ca)
            return bundle
    except (ValueError, TypeError, ssl.SSLError):  # their text may quote the key, so it is not passed on
        raise InputError(
            f"{path} is not a device's bundle, or is damaged. Copy it again from the server's bundles folder."
        ) from None
    raise InputError(
        f"{path} has format version {version}, and this fedspike reads {FORMAT_VERSION}. Upgrade fedspike."
    )
