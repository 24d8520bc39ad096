"""The kinds of input. Each is a folder here, whose name stands in `schema.KindName`.

Its `__init__.py` has a `Kind` called KIND, which a config's checks load, so it does without NumPy. Its `reader.py` has
a `Reader` called READER, and its `augment.py` a function `augmented`.
"""

import importlib
from pathlib import PurePath
from typing import TYPE_CHECKING, get_args

from fedspike.common.config import schema
from fedspike.common.data.kinds.kind import Kind

if TYPE_CHECKING:
    from fedspike.common.snn.spec import Signal

KINDS: dict[str, Kind] = {
    name: importlib.import_module(f"{__name__}.{name}").KIND for name in get_args(schema.KindName)
}
USUAL = next(iter(KINDS.values()))  # where nothing says another
UNTELLING = {".csv", ".tsv", ".txt", ".npy"}  # text and arrays may hold anything


def kinds_by_key() -> dict[str, list[Kind]]:
    """The keys of the config that act on some kinds alone."""
    keys = sorted({key for kind in KINDS.values() for key in kind.acting.split()})
    return {key: [kind for kind in KINDS.values() if key in kind.acting.split()] for key in keys}


def kind_of(signal: "Signal | None") -> Kind:
    return KINDS[signal.kind] if signal else USUAL


def kind_named(name: str) -> Kind | None:
    """The one that a file's name tells."""
    suffix = PurePath(name).suffix.lower()
    return next((kind for kind in KINDS.values() if suffix in kind.suffixes and suffix not in UNTELLING), None)
