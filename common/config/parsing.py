"""YAML text and key=value arguments, turned into one flat mapping of dotted keys.

Values stay text, and the schema gives them their types. So 5e-4 is a number, 010 is ten, and a
folder may be called 2024 or no, none of which holds under YAML 1.1's own guesses.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from fedspike.common.errors import InputError, InputWarning

Settings = dict[str, Any]

MAX_FILE_BYTES = 64 * 1024
MAX_VALUES = 10_000  # counted after aliases are followed
MAX_DEPTH = 5
NO_BREAK = "\u00a0\u2007\u202f"
NULLS = ("", "~", "null", "Null", "NULL", "None", "none")


def parse_file(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 1024} KiB, the limit for a config file.")
    root = _compose(content, str(path))
    if root is None:
        raise InputError(f"{path} is empty. Write the settings into it, or name a preset.")
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} must hold `key: value` lines, such as `seed: 1`, with a space after the colon.")
    if blank := [name.start_mark.line + 1 for name, child in root.value if name.value == "extends" and not child.value]:
        warnings.warn(
            f"{path}, line {blank[0]}: extends is empty, so this starts from the defaults: the paper's full size, on "
            "cifar10. Name a preset such as quickstart, or write `extends: null` if that is meant.",
            InputWarning,
            stacklevel=1,
        )
    return _flat(root, str(path))


def parse_dict(given: Mapping[str, Any]) -> Settings:
    """With the meaning of a file that holds the same. Values may also be paths, or NumPy's numbers and arrays."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return dict(value) if isinstance(value, Mapping) else value.tolist()

    try:
        text = json.dumps(given, default=plain, ensure_ascii=False)  # which is YAML too
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"A config may hold only text, numbers, paths, lists and dicts ({error}).") from None
    return _flat(_compose(text, "The dict"), "The dict")


def parse_overrides(arguments: Iterable[str]) -> Settings:
    settings: Settings = {}
    for argument in arguments:
        key, equals, text = (part.strip() for part in argument.partition("="))
        if not key or not equals:
            raise InputError(f"Cannot read the setting '{argument}'. Write key=value, such as train.lr=0.05.")
        if key in settings:
            raise InputError(f"{key} is given twice on the command line. Keep one.")
        if text.startswith("[") and text.endswith("]"):
            settings[key] = _Walk(key).value(_compose(text, key))
        else:
            settings[key] = None if text in NULLS else text
    return settings


def _flat(root: yaml.Node | None, origin: str) -> Settings:
    settings: Settings = {}
    lines: dict[str, int] = {}
    for key, line, value in _Walk(origin).entries(root):
        if key in lines:
            where = f", on lines {lines[key]} and {line}" if line != lines[key] else ""
            raise InputError(f"{origin} sets {key} twice{where}. Keep one.")
        lines[key] = line
        if value is not _SECTION:
            settings[key] = value
    return settings


class _Loader(yaml.BaseLoader):
    """Text pasted from a web page has no-break spaces, which YAML takes for letters. They count as spaces.

    Within a value they stay as they are: the scanner copies text by `prefix`, and only decides by `peek`.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character in NO_BREAK else character


def _compose(content: bytes | str, origin: str) -> yaml.Node | None:
    try:
        return yaml.compose(content, Loader=_Loader)
    except RecursionError:
        raise InputError(f"{origin} is nested more than {MAX_DEPTH} deep.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = str(error.problem)
        hint = ""
        if "\\t" in problem:
            hint = " Use spaces, not tabs."
        elif "escape" in problem or "hexadecimal" in problem:
            hint = " Put a path with backslashes in single quotes."
        raise InputError(f"{origin}{line}: not valid YAML: {problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not YAML text. Save it as UTF-8.") from None


_SECTION = object()


class _Walk:
    """One pass over a YAML tree that stops early on one that aliases make huge or endless."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.seen = 0

    def entries(self, node: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, int, Any]]:
        for name, child in node.value:
            self._count(depth)
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{self.origin}, line {line}: a key must be a plain name.")
            key = prefix + name.value
            if isinstance(child, yaml.MappingNode) and not child.value:
                yield key, line, None
            elif isinstance(child, yaml.MappingNode):
                yield key, line, _SECTION
                yield from self.entries(child, key + ".", depth + 1)
            else:
                yield key, line, self.value(child, depth + 1)

    def value(self, node: yaml.Node | None, depth: int = 0) -> Any:
        self._count(depth)
        if isinstance(node, yaml.ScalarNode):
            return None if node.style is None and node.value in NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        raise InputError(f"{self.origin}: a list may hold only plain values. Write sections without dashes.")

    def _count(self, depth: int) -> None:
        self.seen += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{self.origin} is nested more than {MAX_DEPTH} deep.")
        if self.seen > MAX_VALUES:
            raise InputError(f"{self.origin} holds more than {MAX_VALUES:,} values, the limit for a config.")
