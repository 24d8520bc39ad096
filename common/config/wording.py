"""What the user is told of a value that does not fit, or of a key that does not exist."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedspike.common.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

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


def validated(model: type[Model], values: Mapping[str, Any], *section: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem, section) for problem in error.errors()[:5])) from None


def suggestion(key: str, keys: Collection[str]) -> str:
    """For a key that is none of these."""
    section, _, leaf = key.lower().replace("-", "_").rpartition(".")
    siblings = [known.partition(".")[2] for known in keys if known.startswith(section + ".")]
    if close := difflib.get_close_matches(leaf, siblings, n=1, cutoff=0.7):
        return f"Did you mean {section}.{close[0]}?"
    if other := OTHER_NAMES.get(key.rpartition(".")[2]):
        return f"Did you mean {other}?"
    leaves = {known.rpartition(".")[2]: known for known in reversed((*keys, "extends"))}
    if not section and (close := difflib.get_close_matches(leaf, leaves, n=1, cutoff=0.7)):
        return f"Did you mean {leaves[close[0]]}?"
    if close := difflib.get_close_matches(key.lower(), keys, n=1, cutoff=0.8):
        return f"Did you mean {close[0]}?"
    if leaf in leaves:
        return f"Did you mean {leaves[leaf]}?"
    if siblings:
        return f"The keys of {section} are: {', '.join(siblings)}."
    return "`fedspike presets quickstart` prints every key."


def _explain(problem: ErrorDetails, section: tuple[str, ...]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    key = ".".join(part for part in (*section, *problem["loc"]) if isinstance(part, str))
    if problem["type"] == "missing":
        return f"{key} must be set."
    if problem["type"] == "extra_forbidden":
        return f"{key} is unknown here. Use the release of fedspike and the plug-ins that the run began with."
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
