"""A sweep file as a list of checked configs: every combination of the grid's axes, for every seed."""

import functools
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedspike.common import plugins
from fedspike.common.config.checking import KEYS, PART_KEY, build_without_plugins, flatten, is_key, known_only
from fedspike.common.config.idle import refuse_unknown
from fedspike.common.config.layers import ON_THE_COMMAND_LINE, Layers
from fedspike.common.config.loading import DEFAULT_PRESET, Source, anchor_paths, read_layers
from fedspike.common.config.parsing import NULLS, Settings, parse_dict, parse_file, parse_overrides
from fedspike.common.config.schema import Config
from fedspike.common.config.versions import FIRST_DEFAULTS
from fedspike.common.data.catalogue import CATALOGUE
from fedspike.common.errors import InputError, some
from fedspike.sim.sweep import published
from fedspike.sim.sweep.inputs import Inputs

SWEEPS = {path.stem: path for path in sorted((Path(__file__).parents[2] / "common/sweeps").glob("*.yaml"))}
MAX_RUNS = 10_000
DIGEST = 10  # characters
DEFAULTS = flatten(Config())

Axes = dict[str, dict[str, Settings]]  # axis → label → what it sets


@dataclass(frozen=True)
class Cell:
    labels: dict[str, str]  # by axis
    configs: tuple[Config, ...]  # by seed
    published: float | None  # accuracy, from 0 to 1
    code: bytes  # of its plug-ins, as they were when the sweep was read
    inputs: Inputs = field(default_factory=Inputs)  # known once its data has been read

    def folder(self, config: Config, out: Path) -> Path:
        """Known by its plug-ins' text, its settings and its inputs. The labels are for the reader."""
        digest, mark = self._digest(config), self.inputs.mark
        stored = _stored_names(out).setdefault(digest, {})
        unmarked = _stored_names(out).get(self._digest(config, *FIRST_DEFAULTS.items()), {}).get("")  # from before 0.3
        if mark not in stored and unmarked and self.inputs.may_have_made(unmarked):
            stored[mark] = unmarked
        words = (re.sub(r"[^A-Za-z0-9.]+", "-", label).strip("-.")[-20:] for label in self.labels.values())
        name = f"{'_'.join(words)[:100]}_seed{config.seed}_{digest}{mark}".lstrip("_-")
        return stored.setdefault(mark, out / "runs" / name)

    def is_outdated(self, config: Config, out: Path) -> bool:
        """Whether it has been run only with other inputs."""
        own, others = self.folder(config, out), _stored_names(out)[self._digest(config)].values()
        return not own.exists() and any(map(Path.exists, others))

    def _digest(self, config: Config, *unsaid: tuple[str, Any]) -> str:
        changed = {key: own for key, own in flatten(config).items() if key not in DEFAULTS or own != DEFAULTS[key]}
        changed = {key: own for key, own in changed.items() if (key, own) not in unsaid}
        return hashlib.sha256(json.dumps(changed, sort_keys=True).encode() + self.code).hexdigest()[:DIGEST]


@functools.cache
def _stored_names(out: Path) -> dict[str, dict[str, Path]]:
    """By the digest of a run's settings, and then the mark of its inputs."""
    found: dict[str, dict[str, Path]] = {}
    for path in sorted(out.glob("runs/*/")):
        end = path.name.rpartition("_")[2]
        found.setdefault(end[:DIGEST], {})[end[DIGEST:]] = path
    return found


@dataclass(frozen=True)
class Sweep:
    cells: list[Cell]
    baseline: tuple[str, str] | None  # the axis and label that the others on that axis are compared with


def read_sweep(source: Source, base: str | None = None, overrides: Iterable[str] = ()) -> Sweep:
    """An override of an axis narrows it to these labels, or for a key of the config replaces its values."""
    entries, path = _entries(source)
    given, source = parse_overrides(overrides), path if isinstance(source, Mapping) else source
    if str(entries.pop("version", 1)) != "1":
        raise InputError(f"{path} is a sweep of another version than 1. Upgrade fedspike.")
    parent, table = entries.pop("extends", DEFAULT_PRESET), entries.pop("published", None)
    if isinstance(parent, list):
        raise InputError(f"extends in {path} must name one preset or file.")
    shared = read_layers(base, Path()) if base else read_layers(parent, path.parent) if parent else Layers()
    grid, baselines = _section(entries, "grid"), _section(entries, "baseline")
    seeds = entries.pop("seeds", None)
    shared = shared.under(anchor_paths(known_only(entries, where := f"in {path}"), path.parent), where)
    seeds = given.pop("seeds", given.pop("seed", seeds if seeds is not None else shared.settings.get("seed", 0)))
    axes = _axes(grid, path)
    baseline = _baseline(baselines, axes, path)
    for axis in given.keys() & axes.keys():
        axes[axis] = _narrowed(axis, axes[axis], given.pop(axis))
    if clash := given.keys() & {key for labels in axes.values() for own in labels.values() for key in own}:
        raise InputError(f"{min(clash)} is set by the grid of {source}. Narrow one of its axes: {some(axes, 10)}.")
    extra = anchor_paths(known_only(given, ON_THE_COMMAND_LINE), Path())
    seeds = _distinct("seeds", seeds)
    if (count := math.prod(map(len, axes.values())) * len(seeds)) > MAX_RUNS:
        raise InputError(f"{source} has {count:,} runs, and the limit for a sweep is {MAX_RUNS:,}.")

    cells = []
    for labels in (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*axes.values())):
        layers = shared
        for axis, label in labels.items():
            layers = layers.under(axes[axis][label], where)
        try:
            configs = tuple(layers.under(extra | {"seed": seed}, ON_THE_COMMAND_LINE).build() for seed in seeds)
        except InputError as error:
            place = ", ".join(f"{axis}={label}" for axis, label in labels.items())
            raise InputError(f"{source}{f', at {place}' if place else ''}: {error}") from None
        if len({config.seed for config in configs}) < len(configs):
            raise InputError("seeds holds one seed twice.")
        named = configs[0]
        if named.data.source not in CATALOGUE:  # a path on the command line is taken for a copy of the sweep's data
            data_source = layers.settings.get("data.source", "cifar10")
            named = build_without_plugins(flatten(named) | {"data.source": data_source})
        code = b"".join(file.text for file in plugins.read(named.plugins))
        cells.append(Cell(labels, configs, published.accuracy(str(table), named) if table else None, code))
    refuse_unknown([cell.configs[0] for cell in cells])
    return Sweep(cells, baseline if baseline and baseline[1] in axes[baseline[0]] else None)


def _entries(source: Source) -> tuple[Settings, Path]:
    """With the place that errors name, and from which relative paths count."""
    if isinstance(source, Mapping):
        return parse_dict(source), Path("the dict")
    path = SWEEPS.get(os.fspath(source), Path(source).expanduser())
    if not os.path.isfile(path):
        raise InputError(f"There is no sweep or file called {source}. The shipped sweeps are: {', '.join(SWEEPS)}.")
    return parse_file(path), path


def _section(entries: Settings, name: str) -> Settings:
    if entries.pop(name, None) is not None:
        raise InputError(f"{name} in a sweep must hold indented `key: value` lines.")
    return {key.partition(".")[2]: entries.pop(key) for key in list(entries) if key.startswith(f"{name}.")}


def _distinct(name: str, values: Any) -> list[Any]:
    values = values if isinstance(values, list) else [values]
    if not values or len(set(map(str, values))) < len(values):
        raise InputError(f"{name} must list one or more values, each once, such as [0, 1, 2].")
    return values


def _of_key(key: str, values: Any, folder: Path) -> dict[str, Settings]:
    return {str(value): anchor_paths({key: value}, folder) for value in _distinct(key, values)}


def _axes(grid: Settings, path: Path) -> Axes:
    """`KEY: [values]`, or `AXIS: {LABEL: {KEY: value, ...}, ...}` for settings that change together."""
    axes: Axes = {}
    for name, value in grid.items():
        axis, _, rest = name.partition(".")
        keys = (*KEYS, *re.findall(f"{PART_KEY}$", rest))
        key = next((key for key in keys if rest.endswith(f".{key}")), None)
        if is_key(name) and (value is not None or name in KEYS):  # else it is an empty label on an axis called method
            axes[name] = _of_key(name, value, path.parent)
        elif key:
            of_label = axes.setdefault(axis, {}).setdefault(rest.removesuffix(f".{key}"), {})
            of_label.update(anchor_paths({key: value}, path.parent))
        elif rest and value is None:
            axes.setdefault(axis, {}).setdefault(rest, {})
        else:
            meant = name if isinstance(value, list) else ".".join(name.split(".")[-2:])
            known_only({meant: value}, f"in the grid of {path}")
            raise InputError(f"grid.{name} in {path} needs a label for its settings: AXIS: {{LABEL: {{KEY: value}}}}.")
    setters: dict[str, str] = {}
    for axis, labels in axes.items():
        for key in {key for own in labels.values() for key in own}:
            if key == "seed":
                raise InputError(f"{path} has seed on its grid. List them as `seeds: [0, 1, 2]` instead.")
            if setters.setdefault(key, axis) != axis:
                raise InputError(f"{path} sets {key} on two axes, {setters[key]} and {axis}. Keep one.")
    return axes


def _label(given: Any, labels: Iterable[str]) -> str:
    """A label such as `none` is text where it is defined, but is read as no value where it is named."""
    return next((label for label in labels if given is None and label in NULLS), str(given))


def _baseline(entries: Settings, axes: Axes, path: Path) -> tuple[str, str] | None:
    pairs = [(axis, _label(label, axes.get(axis, ()))) for axis, label in entries.items()]
    if pairs and (len(pairs) > 1 or pairs[0][1] not in axes.get(pairs[0][0], ())):
        raise InputError(f"baseline in {path} must name one axis of the grid and one of its values: `loss.name: ce`.")
    return pairs[0] if pairs else None


def _narrowed(axis: str, labels: dict[str, Settings], wanted: Any) -> dict[str, Settings]:
    if is_key(axis):
        return {label: labels.get(label, own) for label, own in _of_key(axis, wanted, Path()).items()}
    chosen = [_label(label, labels) for label in _distinct(axis, wanted)]
    if unknown := [label for label in chosen if label not in labels]:
        raise InputError(f"The axis {axis} has no {unknown[0]}. It has: {some(labels, 10)}.")
    return {label: labels[label] for label in chosen}
