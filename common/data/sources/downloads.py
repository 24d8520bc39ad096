"""CIFAR and MNIST-style datasets through torchvision: a local copy if there is one, or else a download."""

import contextlib
import gzip
import io
import os
import shutil
import socket
import tarfile
import tempfile
import threading
import urllib.error
import urllib.request
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.catalogue import CATALOGUE
from fedspike.common.errors import InputError
from fedspike.common.events import Note, Observer
from fedspike.common.formats.files import cache_folder

SYSTEM_DATASETS = Path("/usr/share/datasets")  # where Debian's dataset-* packages install
PROBE_SECONDS = 5
STALL_SECONDS = 60

Arrays = dict[str, np.ndarray]  # as in an .npz file


def arrays_of(config: DataConfig, observe: Observer) -> Arrays:
    kind = _torchvision_class(str(config.source))
    root = Path(config.root) if config.root else cache_folder() / "data"
    places = [root] if config.root else [root, Path("data").absolute()]
    for place in places:
        if found := _read(kind, place):
            return found
    folders = [folder for place in places for folder in (_archive_folder(kind, place), place)]
    for folder in folders + ([] if config.root else [SYSTEM_DATASETS / str(config.source)]):
        if all((folder / name).is_file() for name in _archives(kind)):
            return _read_archives(kind, folder)

    problem = "data.download is false"
    if config.download:
        observe(Note(f"There is no local copy of {config.source}. Downloading it to {root}."))
        problem = _download(kind, root)
        if not problem and (found := _read(kind, root)):
            return found
    urls = "\n".join(f"  {addresses[0]}" for addresses in _archives(kind).values())
    raise InputError(
        f"There is no local copy of {config.source}, and {problem or 'the download is damaged'}.\n"
        f"Put these files, still packed, in {_archive_folder(kind, root)}\n{urls}\n"
        "or set data.root to a folder that has them, or data.source to an image folder or an .npz file."
    )


def _torchvision_class(name: str) -> Any:
    try:
        from torchvision import datasets
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"Reading {name} needs torchvision, which does not load ({error}). Install the build of "
            "torchvision that matches your torch, or set data.source to an image folder or an .npz file."
        ) from None
    return getattr(datasets, str(CATALOGUE[name].torchvision_class))


def _is_cifar(kind: Any) -> bool:
    return hasattr(kind, "base_folder")


def _archives(kind: Any) -> dict[str, list[str]]:
    """Each published file's name, and its addresses."""
    if _is_cifar(kind):
        return {kind.filename: [kind.url]}
    return {name: [mirror + name for mirror in kind.mirrors] for name, _ in kind.resources}


def _archive_folder(kind: Any, root: Path) -> Path:
    return root if _is_cifar(kind) else root / kind.__name__ / "raw"


def _read(kind: Any, root: Path) -> Arrays | None:
    """The dataset if it lies whole under `root`, in torchvision's layout."""
    try:
        sets = {"train": kind(root, train=True), "test": kind(root, train=False)}
    except (RuntimeError, OSError, ValueError, AssertionError, TypeError):  # missing, or cut short
        return None
    arrays = {"classes": np.array([name.partition(" - ")[0] for name in sets["train"].classes])}  # MNIST: "0 - zero"
    for part, found in sets.items():
        arrays |= {f"x_{part}": np.asarray(found.data), f"y_{part}": np.asarray(found.targets)}
    return arrays


def _read_archives(kind: Any, folder: Path) -> Arrays:
    """Unpack to a temporary folder, since the user's may be read-only or shared with other runs."""
    with tempfile.TemporaryDirectory() as scratch:
        target = _archive_folder(kind, Path(scratch))
        target.mkdir(parents=True, exist_ok=True)
        for name in _archives(kind):
            try:
                _unpack(kind, folder / name, target)
            except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
                raise InputError(f"Cannot unpack {folder / name}: {error}. Remove it, or fetch it again.") from None
        if found := _read(kind, Path(scratch)):
            return found
    raise InputError(f"The files in {folder} are not {kind.__name__} as published. Remove them, or fetch them again.")


def _unpack(kind: Any, archive: Path, target: Path) -> None:
    if not _is_cifar(kind):
        with gzip.open(archive) as packed, (target / archive.stem).open("wb") as file:
            shutil.copyfileobj(packed, file)
        return
    with tarfile.open(archive) as tar:
        (target / kind.base_folder).mkdir()
        for member in tar:
            if content := tar.extractfile(member) if member.isfile() else None:
                (target / kind.base_folder / Path(member.name).name).write_bytes(content.read())


def _download(kind: Any, root: Path) -> str:
    """Returns what went wrong, or "" if nothing did."""
    if not _answers(next(iter(_archives(kind).values()))):
        return "its download site cannot be reached"
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(STALL_SECONDS)
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Nothing appears under `root` until it is whole, so a broken download leaves no damaged copy.
        with tempfile.TemporaryDirectory(dir=root) as scratch, contextlib.redirect_stdout(io.StringIO()):
            kind(scratch, download=True)
            for path in [path for path in Path(scratch).rglob("*") if path.is_file()]:
                os.renames(path, root / path.relative_to(scratch))
    except (OSError, RuntimeError) as error:
        return f"the download failed ({' '.join(str(error).split())})"
    finally:
        socket.setdefaulttimeout(before)
    return ""


def _answers(urls: list[str]) -> bool:
    """torchvision would wait for minutes on a network that drops packets, so ask first, with a deadline."""
    answered = threading.Event()

    def ask() -> None:
        for url in urls:
            try:
                urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=PROBE_SECONDS).close()
            except urllib.error.HTTPError:
                pass
            except OSError:
                continue
            answered.set()
            return

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(PROBE_SECONDS)
    return answered.is_set()
