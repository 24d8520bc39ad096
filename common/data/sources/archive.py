"""A zip archive of a dataset, unpacked once into the cache."""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from fedspike.common.data.request import Request
from fedspike.common.errors import InputError
from fedspike.common.formats.files import cache_folder

MAX_MEMBERS = 2_000_000
UNPACKING_ERRORS = (OSError, EOFError, RuntimeError, UnicodeError, zipfile.BadZipFile, zlib.error)


def holds_arrays(path: Path) -> bool:
    """An .npz file is a zip archive too, whatever it is called."""
    with suppress(OSError, UnicodeError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return all(name.endswith(".npy") for name in archive.namelist())
    return False


def unpacked(path: Path, request: Request) -> Path:
    """The folder is named for the archive's content, and its owner alone can read it."""
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:  # macOS writes that without saying so
            contents = [(member.filename, member.CRC, member.file_size) for member in archive.infolist()]
            digest = hashlib.sha256(repr(contents).encode())
            folder = cache_folder() / "unpacked" / digest.hexdigest()[:16]
            if not folder.is_dir():
                _unpack(archive, folder, path, request)
            return folder
    except UNPACKING_ERRORS as error:
        raise InputError(f"Cannot unpack {path}: {error}. Unpack it yourself, and name the folder.") from None


def _unpack(archive: zipfile.ZipFile, folder: Path, path: Path, request: Request) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    members = archive.infolist()
    size, free = sum(member.file_size for member in members), shutil.disk_usage(folder.parent).free
    if size > free / 2 or len(members) > MAX_MEMBERS:
        raise InputError(
            f"{path} unpacks to {len(members):,} files of {size / 2**30:,.1f} GiB. The limits are "
            f"{MAX_MEMBERS:,} files and half of the {free / 2**30:,.1f} GiB that are free in {folder.parent}. "
            "Unpack it yourself."
        )
    for member in members:
        member.filename = member.filename.replace("\\", "/")  # as some Windows programs write them
    request.note(f"Unpacking {path} into {folder}.")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive.extractall(Path(scratch, "all"), members)  # which keeps within that folder, and makes no links
        try:
            os.rename(Path(scratch, "all"), folder)
        except OSError:
            if not folder.is_dir():  # else another process was first
                raise
