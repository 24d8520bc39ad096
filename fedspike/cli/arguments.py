"""Arguments that several commands share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedspike.common.errors import InputError

if TYPE_CHECKING:
    from fedspike.common.config.schema import Config

WORDS = "[PRESET|FILE.yaml] [key=value ...]"
_WORDS_HELP = "A preset or a config file (default: quickstart), then settings such as train.lr=0.05."
_EDGE_HELP = "A preset or a config file (default: edge), then settings such as federation.rounds=20."

Words = Annotated[list[str] | None, typer.Argument(metavar=WORDS, help=_WORDS_HELP, show_default=False)]
EdgeWords = Annotated[list[str] | None, typer.Argument(metavar=WORDS, help=_EDGE_HELP, show_default=False)]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Your own model, loss or dataset. Repeatable.")
]
Reading = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="How files are read, such as data.background=white. Repeatable."),
]
Credentials = Annotated[Path, typer.Option(metavar="DIR", help="The federation's credentials folder.")]
DEFAULT_CREDENTIALS = Path("credentials")
RunFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/NAME-NUMBER.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def configured(words: list[str] | None, default: str = "quickstart", may_go_on: bool = False) -> "tuple[Config, str]":
    """The config that a command's words describe, and the name of its preset or file."""
    from fedspike.common.config.loading import load_config, read_config

    words = words or []
    named = words and ("=" not in words[0] or os.path.isfile(words[0]))
    source, *overrides = words if named else [default, *words]
    return (read_config if may_go_on else load_config)(source, overrides), Path(source).stem


@contextmanager
def reading(words: list[str] | None) -> Iterator[dict[str, Any]]:
    """The settings of --set. An error that names such a key also says how this command takes it."""
    from fedspike.common.config.checking import READING_KEYS, reading_config
    from fedspike.common.config.loading import read_overrides
    from fedspike.common.config.schema import DataConfig

    reading_config(DataConfig(), settings := read_overrides(words or ()))
    try:
        yield settings
    except InputError as error:
        if key := next((key for key in READING_KEYS if key in str(error)), None):
            error.add_note(f"This command takes that key as --set {key}=VALUE.")
        raise


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))
