"""Presets, files, `extends:` and overrides, layered into one Config; and a Config written back."""

import difflib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fedspike.common.config.checking import build, flatten, known_only
from fedspike.common.config.parsing import NULLS, Settings, parse_dict, parse_file, parse_overrides
from fedspike.common.config.schema import CONFIG_VERSION, Config
from fedspike.common.config.versions import defaults_of
from fedspike.common.data.catalogue import HUB_PREFIX, known_name
from fedspike.common.errors import InputError
from fedspike.common.plugins import DATA_PREFIX

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent.parent / "presets").glob("*.yaml"))}
DEFAULT_PRESET = "quickstart"
PATH_KEYS = ("data.source", "data.root", "model.init")
MAX_EXTENDS = 16
FOLLOW = "partition.follow_owners"

Source = str | os.PathLike[str] | Mapping[str, Any]  # a preset, a file, or what such a file would hold


def load_config(source: Source = DEFAULT_PRESET, overrides: Iterable[str] = ()) -> Config:
    if isinstance(source, Mapping):
        settings = _extended(parse_dict(source), "the dict", Path(), ())
    else:
        settings = read_settings(os.fspath(source), Path())
    return build(layered(settings, read_overrides(overrides)))


def read_settings(source: str, folder: Path) -> Settings:
    """A preset's or a file's, with all that it extends."""
    return _layers(_locate(source, folder))


def read_overrides(overrides: Iterable[str]) -> Settings:
    return anchor_paths(known_only(parse_overrides(overrides), "on the command line"), Path())


def with_settings(config: Config, settings: Settings) -> Config:
    return build(flatten(config) | settings)


def layered(under: Settings, over: Settings) -> Settings:
    """The number of clients follows the data's owners with partition.scheme=owner, unless someone has set it."""
    settings = under | over
    if FOLLOW not in over and "federation.clients" in over:
        settings[FOLLOW] = False
    elif FOLLOW not in over and over.get("partition.scheme") == "owner":
        settings.setdefault(FOLLOW, True)
    elif FOLLOW not in over and "partition.scheme" in over and FOLLOW in under:
        settings[FOLLOW] = False
    if (
        str(settings.get(FOLLOW)).lower() == "true"
        and "federation.per_round" in over
        and "federation.clients" not in over
    ):
        with suppress(TypeError, ValueError):  # which `build` explains
            sizes = settings.get("federation.clients", 1), over["federation.per_round"]
            settings["federation.clients"] = max(map(int, sizes))
    return settings


def to_yaml(config: Config) -> str:
    """Every key spelt out and nothing inherited, so the file repeats the run whatever becomes of the presets."""
    tree = {"version": CONFIG_VERSION, "extends": None, **config.model_dump(mode="json")}
    return yaml.dump(tree, Dumper=_InlineLists, sort_keys=False, allow_unicode=True, width=1000)


class _InlineLists(yaml.SafeDumper):
    def represent_sequence(self, tag: str, sequence: Iterable, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        """Text that would be read back as an empty value is quoted."""
        return super().represent_scalar(tag, value, "'" if tag.endswith(":str") and value in NULLS else style)


def _locate(name: str, folder: Path) -> Path:
    if name in PRESETS:
        return PRESETS[name]
    path = _find(name, folder)
    if name.lower() in PRESETS and not os.path.isfile(path):
        return PRESETS[name.lower()]
    if os.path.isdir(path):
        hint = f" To repeat that run, name {path / 'config.yaml'}." if (path / "config.yaml").exists() else ""
        raise InputError(f"{name} is a folder, not a preset or a config file.{hint}")
    if not os.path.exists(path):
        close = difflib.get_close_matches(name, PRESETS, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The presets are: {', '.join(PRESETS)}."
        raise InputError(f"There is no preset or file called {name}. {hint}")
    return path


def _layers(path: Path, children: tuple[Path, ...] = ()) -> Settings:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself, directly or through another file. Remove one `extends:`.")
    if len(children) >= MAX_EXTENDS:
        raise InputError(f"{children[0]} extends through more than {MAX_EXTENDS} files.")
    return _extended(parse_file(path), str(path), path.parent, (*children, path.resolve()))


def _extended(settings: Settings, origin: str, folder: Path, children: tuple[Path, ...]) -> Settings:
    defaults = defaults_of(settings.pop("version", CONFIG_VERSION), origin)
    parent = settings.pop("extends", DEFAULT_PRESET)
    if isinstance(parent, list):
        raise InputError(f"extends in {origin} must name one preset or file.")
    inherited = defaults | (_layers(_locate(parent, folder), children) if parent else {})
    own = anchor_paths(known_only(settings, f"in {origin}"), folder)
    return inherited | own if Path(origin) in PRESETS.values() else layered(inherited, own)


def _find(name: str, folder: Path) -> Path:
    """A relative path counts from `folder`, or from the working folder if it exists only there."""
    if "\0" in name:
        raise InputError(f"The path {name!r} holds a NUL character.")
    path = Path(os.path.expanduser(name))
    return path if os.path.exists(path) and not os.path.exists(folder / path) else folder / path


def anchor_paths(settings: Settings, folder: Path) -> Settings:
    """Make paths absolute, so that a stored config means the same from any working folder."""
    anchored = dict(settings)
    for key in PATH_KEYS:
        if isinstance(value := settings.get(key), str) and value:
            name = value if value.startswith((DATA_PREFIX, HUB_PREFIX)) else known_name(value)
            anchored[key] = name if name and key == "data.source" else os.path.abspath(_find(value, folder))
    if "plugins" in settings:
        files = settings["plugins"] if isinstance(settings["plugins"], list) else [settings["plugins"]]
        anchored["plugins"] = [os.path.abspath(_find(str(file), folder)) for file in files if file]
    return anchored
