"""Write the keys of config.md from the schema and its comments: python docs/key_reference.py"""

import inspect
import itertools
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedspike.common import plugins
from fedspike.common.config.checking import flatten
from fedspike.common.config.schema import Config

PAGE = Path(__file__).with_name("config.md")
MARK = "<!-- key_reference.py writes the rest. -->\n"
NAMES = {key: list(plugins.BUILT_IN[kind]) for kind, key in plugins.KEYS.items()}


def description(section: Any, name: str) -> str:
    """The comment at the end of the field's line, or else on the line above it."""
    source = inspect.getsource(next(own for own in section.__mro__ if name in inspect.get_annotations(own)))
    if found := re.search(rf"^    {name}: .*  # (.*)$|^    # (.*)\n    {name}: ", source, re.M):
        return found[1] or found[2]
    raise ValueError(f"{section.__name__}.{name} needs a comment that describes it.")


def literals(annotation: Any) -> Iterator[str]:
    for argument in typing.get_args(annotation):
        yield from [argument] if isinstance(argument, str) else literals(argument)


def entry(key: str, default: Any) -> str:
    prefix, _, name = key.rpartition(".")
    section: Any = Config.model_fields[prefix].annotation if prefix else Config
    choices = NAMES.get(key) or list(literals(section.model_fields[name].annotation))
    if choices:
        values = [f"**{default}**"] * (default in choices) + [choice for choice in choices if choice != default]
    else:
        shown = f"{default:g}" if isinstance(default, float) else str(default).lower()
        values = [] if default in (None, []) else [f"**{shown}**"]
    listed = f" ({', '.join(values)})" if values else ""
    return f"- `{key}`{listed}: {description(section, name)}\n"


def page() -> str:
    sections = itertools.groupby(flatten(Config()).items(), lambda item: item[0].rpartition(".")[0])
    text = "".join(
        (f"\n### {name.capitalize()}\n\n" if name else "\n") + "".join(itertools.starmap(entry, keys))
        for name, keys in sections
    )
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
