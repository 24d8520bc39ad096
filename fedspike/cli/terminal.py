"""Text for the terminal. Names from users' files stay text: no markup, and no control codes."""

import errno
import os
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from fedspike.common.errors import InputError, InputWarning, RunError
from fedspike.common.events import Event, Note

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Unheard:
    """A stream whose reader may leave, as `head` does or a closed terminal. What follows is then dropped."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._stream is sys.__stdout__ and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RunError(f"Cannot write the result: {error.strerror}.") from None


def prepare_streams() -> None:
    """One that is closed from the start gets the null device, or the next file to be opened would take its place."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name in enumerate(("stdout", "stderr"), start=1):
        stream = getattr(sys, name) or open(descriptor, "w", closefd=False)  # noqa: SIM115
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, Unheard(stream) if stream is getattr(sys, f"__{name}__") else stream)


def plain(text: str) -> str:
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str) -> None:
    """Progress and errors, on stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def say_error(error: Exception) -> None:
    say("\n".join([f"Error: {error}", *getattr(error, "__notes__", [])]))


@contextmanager
def warnings_said() -> Iterator[None]:
    """Ours as plain lines. They may be the true cause of an error, so it repeats them."""
    said: dict[str, str] = {}
    show = warnings.showwarning

    def show_ours(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is not InputWarning:
            return show(message, category, *where, **more)
        say(said.setdefault(str(message), f"Warning: {message}"))

    with warnings.catch_warnings():
        warnings.showwarning = show_ours
        try:
            yield
        except InputError as error:
            for line in said.values():
                error.add_note(line)
            raise


def tell(event: Event) -> None:
    """The observer of a command that has no rounds to show."""
    if isinstance(event, Note):
        say(event.text)


def result(text: str) -> None:
    print(plain(text), flush=True)


def table(rows: Sequence[Sequence[str]], flush_right: Container[int]) -> str:
    cells = [[plain(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    forms = [f"{{:{'>' if place in flush_right else '<'}{width}}}" for place, width in enumerate(widths)]
    return "\n".join("  ".join(forms).format(*row).rstrip() for row in cells)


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
