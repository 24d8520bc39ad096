"""Text for the terminal. Names from users' files stay text: no markup, and no control codes."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from fedspike.common.events import Event, Note

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    """Progress and errors, on stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def say_error(error: Exception) -> None:
    say("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]))


def tell(event: Event) -> None:
    """The observer of a command that has no rounds to show."""
    if isinstance(event, Note):
        say(event.text)


def result(text: str) -> None:
    print(plain(text), flush=True)


def short(path: Path) -> str:
    """Relative to the working folder, if it lies below it."""
    shown = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f"./{shown}" if shown.startswith("-") else shown


def command(*arguments: str) -> str:
    """A line that can be pasted, also where fedspike is not on the PATH, as after `make quickstart`."""
    program, found = Path(sys.argv[0]).absolute(), shutil.which("fedspike")
    if program.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "fedspike", *arguments])
    on_path = program.name != "fedspike" or (found and os.path.realpath(found) == os.path.realpath(program))
    return shlex.join(["fedspike" if on_path else short(program), *arguments])


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
