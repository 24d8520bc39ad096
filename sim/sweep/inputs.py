"""What a run's results depend on beside its config: its data, its first model, and code in no plug-in file."""

import functools
import hashlib
import json
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from fedspike.common import plugins
from fedspike.common.config.checking import flatten
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.formats.model_file import CHECKPOINT_FILE, METADATA_KEY, latest_file
from fedspike.common.tensors import checksum

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
CODE = "co_code", "co_consts", "co_names"  # and not where it stands, which a notebook changes at every start


class Inputs(NamedTuple):
    """Mostly digests. Each is empty where the config says all, as it does of a catalogued dataset."""

    data: str = ""
    owners: str = ""
    model: str = ""
    code: str = ""
    unlike_version_1: bool = False  # it holds whole groups out of its training data, or pools a cohort's steps

    @property
    def mark(self) -> str:
        """For the name of a run's folder."""
        return f"-{digest(self)[:8]}" if any(self) else ""

    def may_have_made(self, folder: Path) -> bool:
        """For a stored run whose name has no mark. Its checkpoint knows its data, and nothing knows the rest."""
        try:
            with safe_open(folder / CHECKPOINT_FILE, "numpy") as file:
                fingerprint = json.loads(file.metadata()[METADATA_KEY])["fingerprint"]
        except (SafetensorError, OSError, ValueError, KeyError, TypeError):
            return False
        return not (self.code or self.model or self.unlike_version_1) and self.data in ("", fingerprint)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def first_model_digest(config: Config) -> str:
    try:
        return hashlib.sha256(latest_file(config.model.init).read_bytes()).hexdigest() if config.model.init else ""
    except OSError as error:
        raise InputError(f"model.init: cannot read {config.model.init}: {error.strerror}.") from None


def code_digest(config: Config) -> str:
    """Of what the config names and a script or a notebook has registered, with the helpers and values that it uses."""
    settings = flatten(config)
    seen: dict[int, Any] = {}
    names = {kind: str(settings[key]).removeprefix(plugins.DATA_PREFIX) for kind, key in plugins.KEYS.items()}
    parts = list(_parts([plugins.find(*own) for own in names.items() if plugins.is_own(*own)], seen))
    return digest(parts) if any(map(_is_users, seen.values())) else ""


def _is_users(thing: Any) -> bool:
    """A function or a class that is neither installed nor of a plug-in file, whose text the sweep knows."""
    if not isinstance(thing, type | types.FunctionType) or str(thing.__module__).startswith(("fedspike", "builtins")):
        return False
    return not str(getattr(sys.modules.get(thing.__module__), "__file__", "")).startswith(LIBRARIES)


def _parts(thing: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(thing, str | bytes | int | float | complex | Path | np.generic | None):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | torch.Tensor):
        yield checksum({"": thing if isinstance(thing, np.ndarray) else thing.detach().cpu().double().numpy()})
    elif isinstance(thing, tuple) or id(thing) not in seen:
        seen[id(thing)] = thing
        yield str(getattr(thing, "__name__", type(thing).__name__))
        for inner in _contents(thing):
            yield from _parts(inner, seen)


def _contents(thing: Any) -> list[Any]:
    match thing:
        case list() | tuple():
            return list(thing)
        case set() | frozenset():
            return sorted(thing, key=repr)
        case Mapping():
            return list(thing.items())
        case functools.partial():
            return [thing.func, thing.args, thing.keywords]
        case property():
            return [thing.fget]
        case types.MethodType():
            return [thing.__func__, thing.__self__]
        case types.CodeType():
            return [getattr(thing, name) for name in CODE]
        case types.FunctionType():
            enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
            if not _is_users(thing):  # it may wrap one that is
                return enclosed
            used = {name: thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__}
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, enclosed, used]
        case type() if _is_users(thing) and not issubclass(thing, BaseModel):  # settings are in the config
            return [thing.__bases__, {name: own for name, own in vars(thing).items() if name != "__firstlineno__"}]
    if hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]
    return [type(thing), getattr(thing, "__dict__", None)] if _is_users(type(thing)) else []


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
