"""A run's events on stderr: a line for each round, and on a terminal a live bar below them."""

import statistics
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedspike.cli.terminal import duration, plain, short
from fedspike.common.events import Event, Note, Replied, RoundFinished, Started


class ProgressView:
    def __init__(self) -> None:
        self.folder: Path | None = None
        self.done = self.rounds = 0
        self.seconds: list[float] = []
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Note(text):
                self._print(text)
            case Started(folder, done, rounds):
                self.folder, self.done, self.rounds = folder, done, rounds
                self._print(f"Run folder: {short(folder)}" + (f", with {done} of {rounds} rounds done" if done else ""))
                self._bar.update(self._task, total=rounds, completed=done, description=f"round {done + 1}")
            case Replied(clients, of):
                text = f"round {self.done + 1}: {clients} of {of} clients"
                self._bar.update(self._task, completed=self.done + 0.99 * clients / of, description=text)
            case RoundFinished(record):
                self.done = record["round"]
                self.seconds.append(record["seconds"])
                self._print(self._line(record))
                text = f"round {self.done + 1}" if self.done < self.rounds else "saving"
                self._bar.update(self._task, completed=self.done, description=text)

    def _line(self, record: dict[str, Any]) -> str:
        parts = [f"round {self.done:>{len(str(self.rounds))}}/{self.rounds}", f"loss {record['loss']:.3f}"]
        for key in ("validation_accuracy", "accuracy"):
            if key in record:
                parts.append(f"{key.replace('_', ' ')} {record[key]:6.1%}")
        if self.done < self.rounds:
            usual = statistics.mean(self.seconds[1:] or self.seconds)  # the first includes the workers' start
            parts.append(f"{duration(usual * (self.rounds - self.done))} left")
        return "  ".join(parts)

    def _print(self, text: str) -> None:
        self._console.print(plain(text))
