"""status.json: the devices of a real server, as it last saw them. Times are seconds since 1970."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from fedspike.common.errors import InputError

STATUS_FILE = "status.json"


class DeviceStatus(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    client: int
    state: str
    last_contact: float | None = None
    pace: float | None = None  # seconds for one sample
    round_seconds: float | None = None
    samples: int | None = None
    version: str | None = None
    problem: str | None = None
    problem_at: float | None = None


class Snapshot(BaseModel):
    version: Literal[1] = 1
    written: float
    serving: bool
    waiting_for: int = 0  # so many devices, while too few are online
    credentials: str  # the folder
    warnings: list[str] = []
    devices: list[DeviceStatus] = []

    @property
    def slowest(self) -> DeviceStatus | None:
        """Of two or more, the one for which a round waits longest."""
        timed = [device for device in self.devices if device.round_seconds and device.state != "revoked"]
        return max(timed, key=lambda device: device.round_seconds or 0) if len(timed) > 1 else None


def write_snapshot(folder: Path, snapshot: Snapshot) -> None:
    """It is replaced every second and nothing depends on it, so it is not forced onto the disk."""
    new = folder / f".{STATUS_FILE}"
    new.write_text(snapshot.model_dump_json(), encoding="utf-8")
    new.replace(folder / STATUS_FILE)


def read_snapshot(folder: Path) -> Snapshot | None:
    """None for a run that no real server has played."""
    path = folder / STATUS_FILE
    try:
        return Snapshot.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise InputError(
            f"{path} is unreadable, damaged or from a newer fedspike. `fedspike serve` writes it again."
        ) from None
