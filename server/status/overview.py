"""What `fedspike status` shows, from a run folder alone. It disturbs no run, and loads no model."""

import datetime
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedspike.common.errors import InputError
from fedspike.common.formats.files import LOCK_FILE, locked
from fedspike.server.credentials.certificate_check import certificate_warnings
from fedspike.server.credentials.roster import SERVER_FILE
from fedspike.server.run.results import METRICS_FILE, load_run
from fedspike.server.status.snapshot import DeviceStatus, Snapshot, read_snapshot

RECENT = 20  # rounds, whose mean gives the expected end
FRESH_SECONDS = 15
LASTING = ("not joined", "gone", "refused", "failing", "revoked", "done")  # states that hold without a server


def overview(folder: Path) -> dict[str, Any]:
    run, now = load_run(folder), time.time()
    try:
        snapshot = read_snapshot(run.folder)
        warnings = _warnings(snapshot) if snapshot else []
    except InputError as error:
        snapshot, warnings = None, [str(error)]
    fresh = bool(snapshot and snapshot.serving and now - snapshot.written < FRESH_SECONDS)
    running = _is_locked(run.folder, otherwise=fresh)
    live = snapshot if fresh and (running or run.summary) else None  # it hands out the model after the last round
    waiting_for = live.waiting_for if live else 0
    state = "finished" if run.summary else "waiting" if waiting_for else "running" if running else "stopped"
    left = seconds_left(run.metrics, run.config.federation.rounds) if state == "running" else None
    if left:  # less the part of this round that has passed
        usual = left / (run.config.federation.rounds - len(run.metrics))
        left -= min(usual, max(0, now - os.path.getmtime(run.folder / METRICS_FILE)))
    slowest = snapshot.slowest if snapshot else None
    return {
        "state": state,
        "round": len(run.metrics),
        "rounds": run.config.federation.rounds,
        "accuracy": last_value(run.metrics, "accuracy"),
        "epsilon": last_value(run.metrics, "epsilon"),
        "seconds_left": None if left is None else round(left, 1),
        "expected_end": None if left is None else _date(now + left),
        "waiting_for": waiting_for or None,
        "slowest": slowest.name if slowest else None,
        "warnings": warnings,
        "devices": [_shown(device, bool(live)) for device in snapshot.devices] if snapshot else [],
    }


def seconds_left(history: Sequence[dict[str, Any]], rounds: int) -> float | None:
    """At the pace of the latest rounds, without their waits for devices. The first round includes the start."""
    recent = (history[-RECENT:] if len(history) > RECENT else history[1:]) or history
    took = [record["seconds"] - record.get("waiting_seconds", 0) for record in recent if "seconds" in record]
    return statistics.mean(took) * max(0, rounds - len(history)) if took else None


def last_value(history: Sequence[dict[str, Any]], key: str) -> float | None:
    return next((record[key] for record in reversed(history) if key in record), None)


def _warnings(snapshot: Snapshot) -> list[str]:
    """Of today, if the certificates can be read from here."""
    folder = Path(snapshot.credentials)
    return certificate_warnings(folder) if os.access(folder / SERVER_FILE, os.R_OK) else snapshot.warnings


def _is_locked(folder: Path, otherwise: bool) -> bool:
    """`otherwise` is for a user who may not write there, and for a file system without locks."""
    if not (folder / LOCK_FILE).exists():
        return False
    try:
        with locked(folder).acquire(timeout=0.2):  # another `status` holds it for far less
            return False
    except TimeoutError:
        return True
    except (OSError, NotImplementedError):
        return otherwise


def _shown(device: DeviceStatus, live: bool) -> dict[str, Any]:
    state = device.state if live or device.state in LASTING else "unknown"
    dates = {key: _date(at) if (at := getattr(device, key)) else None for key in ("last_contact", "problem_at")}
    return device.model_dump() | dates | {"state": state}


def _date(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
