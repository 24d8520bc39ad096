"""The registry of everything that a config chooses by name, whether it is built in or a user's own.

Code runs only where its user names its file: in a config, or with --plugin. A model file, a checkpoint
or a server's task holds at most a name.
"""

import difflib
import hashlib
import importlib
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fedspike.common.config.schema import ROBUST_RULES, Section
from fedspike.common.errors import InputError, RunError

Thing = TypeVar("Thing")

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
DATA_PREFIX = "plugin:"
METHOD_FILES = sorted((Path(__file__).parents[1] / "methods").glob("[!_]*.py"))
SCHEMES = "dirichlet", "iid", "classes", "owner"

# The module in `common` that registers each name. It is imported on use, since most of them load torch.
BUILT_IN: dict[str, dict[str, str]] = {
    "model": dict.fromkeys(("vgg9-bntt", "vgg9-ann", "vgg6-bntt", "allconv-bntt"), "snn.models.vgg")
    | dict.fromkeys(("plif-mnist", "plif-cifar"), "snn.models.plif")
    | dict.fromkeys(("conv1d", "recurrent"), "snn.models.signals")
    | {"sew-resnet": "snn.models.resnet"},
    "neuron": dict.fromkeys(("lif", "plif", "adaptive"), "snn.layers.neurons"),
    "surrogate": dict.fromkeys(("triangle", "arctan"), "snn.layers.lif"),
    "loss": dict.fromkeys(("sdfil", "ce", "aot", "last-step", "spotting"), "losses.objectives"),
    "rule": {"weighted-mean": "rules.weighted_mean"} | dict.fromkeys(ROBUST_RULES, "rules.robust"),
    "method": {path.stem: f"methods.{path.stem}" for path in METHOD_FILES},
    "sampler": dict.fromkeys(("uniform", "in-turn"), "samplers"),
    "codec": {"int8": "codecs.quantised", "int4": "codecs.quantised", "top-k": "codecs.top_k"},
    "partition": dict.fromkeys(SCHEMES, "data.split.schemes"),
    "dataset": {},
}
# A plug-in may take any other name, a later built-in's too, so that no release breaks one.
RESERVED = {
    "model": ("vgg9-bntt", "vgg9-ann"),
    "neuron": ("lif",),
    "loss": ("sdfil", "ce"),
    "rule": ("weighted-mean",),
    "method": ("fedavg",),
    "sampler": ("uniform",),
    "codec": ("int8", "int4"),
    "partition": SCHEMES,
}
KEYS = {
    "model": "model.name",
    "neuron": "neuron.name",
    "surrogate": "surrogate.name",
    "loss": "loss.name",
    "rule": "aggregation.rule",
    "method": "method.name",
    "sampler": "federation.sampler",
    "codec": "compression.name",
    "partition": "partition.scheme",
    "dataset": "data.source",
}

_shipped: dict[str, dict[str, Any]] = {kind: {} for kind in BUILT_IN}
_known: dict[str, dict[str, Any]] = {kind: {} for kind in BUILT_IN}  # users' own, which win


class Settings(Section):
    """A pydantic model. Each field of a part's subclass becomes a config key beside the part's name."""


class Code(NamedTuple):
    path: str
    text: bytes


_registered: list[tuple[str, str, Any]] = []  # kind, name and thing
_last_run: dict[str, tuple[bytes, list[tuple[str, str, Any]]]] = {}  # by file: its text, and what it registered


def register(
    kind: str, name: str, adapt: Callable[[Any], Any] = lambda thing: thing, settings: type[Settings] | None = None
) -> Callable[[Thing], Thing]:
    """`adapt` turns the form that users write into the built-ins' own. It must keep the attribute `Settings`."""
    if not isinstance(name, str) or not re.fullmatch(NAME, name):
        raise InputError(f'A {kind} needs a name of letters, digits, "-", "_" and ".": @plugin.{kind}("mine").')
    if settings is not None and not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise InputError(f"The settings of the {kind} {name} must be a subclass of fedspike.plugin.Settings.")

    def keep(thing: Any) -> Any:
        if settings:
            thing.Settings = settings
        adapted = adapt(thing)
        if getattr(thing, "__module__", None) == _home(kind, name):
            _shipped[kind][name] = adapted
        elif name in RESERVED.get(kind, ()):
            raise InputError(f"{name} is a built-in {kind}. Give yours another name.")
        else:
            _known[kind][name] = adapted
            _registered.append((kind, name, adapted))
        return thing

    return keep


def _home(kind: str, name: str) -> str:
    return f"fedspike.common.{BUILT_IN[kind].get(name)}"


def is_own(kind: str, name: str | None) -> bool:
    return name in _known[kind]


def find(kind: str, name: str) -> Any:
    check(kind, name)
    if is_own(kind, name):
        return _known[kind][name]
    importlib.import_module(_home(kind, name))
    return _shipped[kind][name]


def check(kind: str, name: str) -> None:
    """Refuse an unknown name. This imports nothing."""
    if name in BUILT_IN[kind] or is_own(kind, name):
        return
    names = list(dict.fromkeys([*BUILT_IN[kind], *_known[kind]]))
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f"Did you mean {close[0]}? " if close else f"It must be one of: {', '.join(names)}. " if names else ""
    raise InputError(
        f"{KEYS[kind]} is {name!r}, which is no {kind} known here. {hint}"
        "For one of your own, name its file: plugins=FILE.py in a run's settings, and elsewhere --plugin FILE.py."
    )


def read(paths: Iterable[str | Path]) -> list[Code]:
    try:
        return [Code(str(path), Path(path).expanduser().read_bytes()) for path in paths]
    except OSError as error:
        raise InputError(f"Cannot read the plug-in {error.filename}: {error.strerror}.") from None


def run(files: Iterable[Code]) -> None:
    """Each as a module of its own, and again only if it has changed. Its names win over those of earlier files."""
    for path, text in files:
        if path not in _last_run or _last_run[path][0] != text:
            module = types.ModuleType(f"fedspike_plugin_{hashlib.sha256(text).hexdigest()[:12]}")
            module.__file__, sys.modules[module.__name__] = path, module
            before = len(_registered)
            with blamed(f"The plug-in {path}", InputError):
                exec(compile(text, path, "exec"), module.__dict__)
            _last_run[path] = text, _registered[before:]
        for kind, name, thing in _last_run[path][1]:
            _known[kind][name] = thing


def load(paths: Iterable[str | Path]) -> None:
    run(read(paths))


def forget_files() -> None:
    """Take back the names that files have registered. They are run afresh when they are next named."""
    for _, registered in _last_run.values():
        for kind, name, _ in registered:
            _known[kind].pop(name, None)
    _last_run.clear()


@contextmanager
def blamed(who: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """A failure in a user's code becomes one message, with the last line of theirs that ran."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename in _last_run or frame.filename in who]
        where = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        raise kind(f"{who} failed{where}: {type(error).__name__}: {' '.join(str(error).split())[:300]}") from error
