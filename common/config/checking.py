"""Flat settings become a Config, or an error that names the key and the way out."""

import difflib
import operator
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fedspike.common import plugins
from fedspike.common.config.combinations import conflicts
from fedspike.common.config.parsing import Settings
from fedspike.common.config.schema import Config, DataConfig, MethodConfig
from fedspike.common.errors import InputError


def flatten(config: Config) -> Settings:
    flat: Settings = {}
    for name, value in config.model_dump(mode="json").items():
        flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, dict) else {name: value}
    return flat


KEYS = tuple(flatten(Config()))
METHOD_KEY = r"method\.[A-Za-z]\w*"
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
READING_KEYS = tuple(
    f"data.{name}"
    for name in ("value_range", "background", "frame", "layout", "label_column", "labels", "skip_classes", "stride")
)
SIGNAL_KEYS = {"kind", "window", "stride", "columns", "rate", "read_by"}
SIGNAL_KEYS |= {"sample_rate", "seconds", "frames", "bands", "sensor"}

# What other tools, and the paper, call our keys.
OTHER_NAMES = {
    "lr": "train.lr",
    "learning_rate": "train.lr",
    "momentum": "train.momentum",
    "local_epochs": "train.epochs",
    "num_rounds": "federation.rounds",
    "num_clients": "federation.clients",
    "num_users": "federation.clients",
    "dataset": "data.source",
    "T": "model.timesteps",
}


def is_key(key: str) -> bool:
    """Whether a method has a setting of this name is checked later, when the method is known."""
    return key in KEYS or bool(re.fullmatch(METHOD_KEY, key))


def known_only(settings: Settings, where: str) -> Settings:
    """Refuse unknown keys. A section whose lines are all commented out sets nothing."""
    for key, value in settings.items():
        if key in SECTIONS and value is not None:
            inside = ", ".join(known for known in KEYS if known.startswith(key + "."))
            raise InputError(f"{key} {where} is a section, not a setting. Set one of: {inside}.")
        if not is_key(key) and key not in SECTIONS:
            raise InputError(f"Unknown key {key} {where}. {_suggestion(key)}")
    return {key: value for key, value in settings.items() if is_key(key)}


def build(settings: Settings) -> Config:
    config = build_without_plugins(settings)
    plugins.load(config.plugins)
    config = config.model_copy(update={"method": _with_its_settings(config.method)})
    load_plugins(config)
    return config


def _with_its_settings(method: MethodConfig) -> MethodConfig:
    """Checked, typed, and with the defaults spelt out. An empty value unsets one that a file handed down."""
    kind = plugins.find("method", method.name).Settings
    given = (method.model_extra or {}).items()
    wanted = {key: value for key, value in given if value is not None or key in kind.model_fields}
    if unknown := sorted(wanted.keys() - kind.model_fields.keys()):
        has = ", ".join(f"method.{key}" for key in kind.model_fields) or "none"
        raise InputError(f"method.{unknown[0]} is no setting of the method {method.name}, which has {has}.")
    try:
        settings = kind.model_validate(wanted).model_dump(mode="json")
    except ValidationError as error:
        problems = (problem | {"loc": ("method", *problem["loc"])} for problem in error.errors()[:5])
        raise InputError("\n".join(map(_explain, problems))) from None
    for key, value in settings.items():
        if any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value])):
            raise InputError(f"method.{key} of {method.name} holds a dict. A setting is a plain value or a list.")
    return MethodConfig(name=method.name, **settings)


def reading_config(data: DataConfig, settings: Settings) -> DataConfig:
    """With these settings, which may only say how files are read."""
    if others := [key for key in settings if key not in READING_KEYS]:
        raise InputError(f"--set cannot change {others[0]}. It takes {', '.join(READING_KEYS)}.")
    own = {f"data.{key}": value for key, value in data}
    return build_without_plugins(own | settings).data


def build_without_plugins(settings: Settings) -> Config:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, dot, name = key.partition(".")
        if dot:
            tree.setdefault(section, {})[name] = value
        else:
            tree[key] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem) for problem in error.errors()[:5])) from None


def load_plugins(config: Config) -> None:
    """Run the config's Python files, and check that every name in it is known and fits the rest."""
    plugins.load(config.plugins)
    for kind, key in plugins.KEYS.items():
        if kind != "dataset" and (name := operator.attrgetter(key)(config)):
            plugins.check(kind, name)
    for conflict in conflicts(config):
        raise InputError(conflict)


def _suggestion(key: str) -> str:
    section, _, leaf = key.lower().replace("-", "_").rpartition(".")
    if section in SECTIONS:
        siblings = [known.partition(".")[2] for known in KEYS if known.startswith(section + ".")]
        if close := difflib.get_close_matches(leaf, siblings, n=1, cutoff=0.7):
            return f"Did you mean {section}.{close[0]}?"
    if other := OTHER_NAMES.get(key.rpartition(".")[2]):
        return f"Did you mean {other}?"
    leaves = {known.rpartition(".")[2]: known for known in reversed((*KEYS, "extends"))}
    if not section and (close := difflib.get_close_matches(leaf, leaves, n=1, cutoff=0.7)):
        return f"Did you mean {leaves[close[0]]}?"
    if close := difflib.get_close_matches(key.lower(), KEYS, n=1, cutoff=0.8):
        return f"Did you mean {close[0]}?"
    if leaf in leaves:
        return f"Did you mean {leaves[leaf]}?"
    if section in SECTIONS:
        return f"The keys of {section} are: {', '.join(siblings)}."
    return "`fedspike presets quickstart` prints every key."


def _explain(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "missing":
        return f"{key} must be set."
    value = problem["input"]
    kind = problem["type"].partition("_")[0]
    wanted = {
        "float": "be a number, such as 0.05 or 5e-4",
        "int": "be a whole number",
        "bool": "be true or false",
        "tuple": "be a list, such as [40, 60]",
        "string": "be a name or a path",
    }.get(kind, problem["msg"].removeprefix("Input should "))
    if problem["type"] == "less_than_equal":
        wanted = f"be at most {problem['ctx']['le']:,.12g}"
    shown = "empty" if value is None else repr(value)[:80]
    return f"{key} is {shown}, but it must {wanted}."
