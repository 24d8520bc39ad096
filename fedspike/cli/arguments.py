"""Arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET|FILE.yaml] [key=value ...]",
        help="A preset or a config file (default: quickstart), then settings such as train.lr=0.05.",
        show_default=False,
    ),
]
EdgeWords = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET|FILE.yaml] [key=value ...]",
        help="A preset or a config file (default: edge), then settings such as federation.rounds=20.",
        show_default=False,
    ),
]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Your own model, loss or dataset. Repeatable.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def source_and_overrides(words: list[str] | None, default: str = "quickstart") -> tuple[str, list[str]]:
    words = words or []
    if words and ("=" not in words[0] or os.path.isfile(words[0])):
        return words[0], words[1:]
    return default, words


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
