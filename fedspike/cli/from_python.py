"""What `fedspike.run`, `evaluate` and `sweep` do: the commands' own work, inside a caller's process."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fedspike.cli.arguments import absolute
from fedspike.cli.progress import ProgressView
from fedspike.cli.run_commands import prepare
from fedspike.cli.sweep_steps import Sweeper
from fedspike.cli.terminal import tell
from fedspike.common.config.checking import reading_config
from fedspike.common.config.loading import Source, load_config, read_overrides, with_settings
from fedspike.common.config.schema import Config, DataConfig
from fedspike.common.errors import InputError
from fedspike.common.events import Event, RoundFinished, ignore
from fedspike.common.scoring.corruptions import SEVERITIES
from fedspike.server.run.results import Run, load_run
from fedspike.server.scoring.saved_model import Choice, score_saved
from fedspike.sim.job import NewRun

Place = str | os.PathLike[str]


@contextmanager
def _torch_as_found() -> Iterator[None]:
    """Training and scoring set these for the whole process."""
    cudnn = torch.backends.cudnn
    threads, deterministic, benchmark = torch.get_num_threads(), cudnn.deterministic, cudnn.benchmark
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        cudnn.deterministic, cudnn.benchmark = deterministic, benchmark


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} is {count}, but it must be 1 or more.")


@_torch_as_found()
def run(
    source: Config | Source,
    overrides: Sequence[str],
    out: Place | None,
    inline: bool,
    workers: int | None,
    progress: bool,
    on_round: Callable[[dict[str, Any]], object] | None,
) -> Run:
    _check_counts(workers=workers)
    if on_round is not None and not callable(on_round):
        raise InputError(f"on_round must be a function, but it is a {type(on_round).__name__}.")
    if isinstance(source, Config):
        config = with_settings(source, read_overrides(overrides))
    else:
        config = load_config(source, overrides)
    name = "run" if isinstance(source, Config | Mapping) else Path(source).stem
    job = NewRun(config, absolute(Path(out or Path("runs", name))), numbered=not out)
    work = prepare(job, workers, inline, None)

    def observe(event: Event) -> None:
        view(event)
        if on_round and isinstance(event, RoundFinished):
            on_round(copy.deepcopy(event.record))  # inline, the record is the run's own

    with ProgressView(quiet=not progress) as view:
        work(observe)
    assert view.folder is not None
    return load_run(view.folder)


@_torch_as_found()
def evaluate(
    models: Place | Sequence[Place],
    settings: Sequence[str],
    data: Place | None,
    corrupt: str | Sequence[str],
    severity: int | Sequence[int],
    samples: int | None,
    passes: int | None,
    timesteps: int | None,
    exit_above: float | None,
    client: int | None,
) -> dict[str, Any]:
    _check_counts(samples=samples, passes=passes)
    paths: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("evaluate takes the path of a run folder or a model file, or a list of them.")
    severities = [severity] if isinstance(severity, int) else list(severity)
    if not set(severities) <= set(SEVERITIES):
        raise InputError(f"severity is {severity}, but it must be from {min(SEVERITIES)} to {max(SEVERITIES)}.")
    reading = read_overrides(settings)
    reading_config(DataConfig(), reading)
    corruptions = [corrupt] if isinstance(corrupt, str) else corrupt
    source = None if data is None else os.fspath(data)
    choice = Choice(source, corruptions, severities, samples, reading, timesteps, exit_above)
    return score_saved([Path(path).expanduser() for path in paths], choice, passes, ignore, client)


@_torch_as_found()
def sweep(
    source: Source,
    overrides: Sequence[str],
    base: Place | None,
    out: Place | None,
    jobs: int | None,
    inline: bool,
    progress: bool,
) -> list[tuple[dict[str, str], Run]]:
    _check_counts(jobs=jobs)
    parent, folder = os.fspath(base) if base else None, Path(out) if out else None
    observe = tell if progress else ignore
    sweeper = Sweeper(source, overrides, parent, folder, jobs, inline, None, observe)
    sweeper.play()
    sweeper.write_tables()
    sweeper.write_report()
    sweeper.raise_for_failures()
    runs = ((cell, config) for cell in sweeper.sweep.cells for config in cell.configs)
    return [(dict(cell.labels), load_run(cell.folder(config, sweeper.folder))) for cell, config in runs]
