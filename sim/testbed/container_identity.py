"""Compose starts identical containers. Each becomes one device by taking its files out of a shared volume."""

import shutil
from pathlib import Path

from fedspike.common.errors import InputError
from fedspike.common.formats.files import locked, write_atomically

STAMP_FILE = "stamp"  # new with each setup


def claim(unclaimed: Path, own: Path) -> None:
    """A container that restarts keeps what it took since the last setup."""
    with locked(unclaimed):
        stamp = (unclaimed / STAMP_FILE).read_bytes()
        if (own / STAMP_FILE).exists() and (own / STAMP_FILE).read_bytes() == stamp:
            return
        if not (free := sorted(path for path in unclaimed.iterdir() if path.is_dir())):
            raise InputError("Every device is taken. Set their number with CLIENTS, and not with --scale.")
        same = [path for path in free if (own / "bundle.json").exists() and _bundle(path) == _bundle(own)]
        chosen = (same or free)[0]
        shutil.copytree(chosen, own, dirs_exist_ok=True)
        write_atomically(own / STAMP_FILE, stamp)
        shutil.rmtree(chosen)


def _bundle(folder: Path) -> bytes:
    return (folder / "bundle.json").read_bytes()
