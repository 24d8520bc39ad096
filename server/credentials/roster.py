"""The list of a federation's devices and their public keys, in the credentials folder."""

from pathlib import Path

from pydantic import BaseModel

from fedspike.common.errors import InputError
from fedspike.common.formats.credentials import FORMAT_VERSION, Versioned

ROSTER_FILE = "devices.json"
CA_FILE, CA_KEY_FILE = "ca.crt", "ca.key"
SERVER_FILE, SERVER_KEY_FILE = "server.crt", "server.key"
BUNDLES = "bundles"


class Entry(BaseModel):
    client: int  # never reused, so that metrics.jsonl keeps its meaning
    name: str
    public_key: str
    revoked: bool = False


class Roster(BaseModel):
    version: int = FORMAT_VERSION
    hosts: list[str]  # the first is the one in new bundles
    port: int
    devices: list[Entry] = []

    @property
    def active(self) -> list[Entry]:
        return [entry for entry in self.devices if not entry.revoked]


def read_roster(folder: Path) -> Roster:
    path = folder / ROSTER_FILE
    try:
        text = path.read_text(encoding="utf-8-sig")
        if (version := Versioned.model_validate_json(text).version) == FORMAT_VERSION:
            return Roster.model_validate_json(text)
    except FileNotFoundError:
        raise InputError(
            f"There are no credentials in {folder}. Make them with `fedspike provision --host ADDRESS --devices 3`."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is damaged. Restore it from a backup, or provision a new folder.") from None
    raise InputError(
        f"{path} has format version {version}, and this fedspike reads {FORMAT_VERSION}. Upgrade fedspike."
    )
