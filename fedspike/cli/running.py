"""`fedspike run` and `fedspike resume`."""

from __future__ import annotations

import importlib.util
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedspike.cli.arguments import Words, source_and_overrides
from fedspike.cli.terminal import command, duration, result, say, short
from fedspike.common.errors import DivergedError, InputError, RunError

if TYPE_CHECKING:
    from fedspike.sim.job import Job

Workers = Annotated[
    int | None,
    typer.Option(min=1, help="Clients that train at once. Default: what the cores and memory hold."),
]
Inline = Annotated[bool, typer.Option("--inline", help="Run in this one process, without Ray.")]
RayAddress = Annotated[str | None, typer.Option(metavar="ADDR", help="Use the Ray cluster at HOST:PORT, or auto.")]


def run(
    words: Words = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. Default: runs/NAME-NUMBER.")] = None,
    workers: Workers = None,
    inline: Inline = False,
    ray_address: RayAddress = None,
) -> None:
    """Train a model in a simulated federation."""
    from fedspike.common.config.loading import load_config
    from fedspike.sim.job import NewRun

    source, overrides = source_and_overrides(words)
    config = load_config(source, overrides)
    job = NewRun(config, _absolute(out or Path("runs", Path(source).stem)), numbered=out is None)
    _execute(job, workers, inline, ray_address)


def resume(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[key=value ...]", help="Such as federation.rounds=60.")
    ] = None,
    workers: Workers = None,
    inline: Inline = False,
    ray_address: RayAddress = None,
) -> None:
    """Go on from a run's last finished round, or extend a finished run."""
    from fedspike.sim.job import Resume

    _execute(Resume(_absolute(folder), tuple(overrides or ())), workers, inline, ray_address)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _execute(job: Job, workers: int | None, inline: bool, address: str | None) -> None:
    from fedspike.cli.progress import ProgressView
    from fedspike.sim.job import RayOptions

    if inline and (address or (workers or 1) > 1):
        raise InputError(
            f"--inline runs without Ray, so it cannot go with {'--ray-address' if address else '--workers'}."
        )
    flags = ["--inline"] if inline else ["--ray-address", address] if address else []
    if not inline and importlib.util.find_spec("ray") is None:
        install = "To add it, install fedspike with its sim extra: pip install '.[sim]'"
        if address:
            raise InputError(f"--ray-address needs Ray, which is not installed. {install}")
        say(f"Ray is not installed, so the clients train inline, one after another. {install}")
        inline = True

    began, view = time.monotonic(), ProgressView()
    try:
        with view:
            if inline:
                from fedspike.sim.inline import run_inline

                summary = run_inline(job, view)
            else:
                from fedspike.sim.supervisor import run_on_ray

                summary = run_on_ray(job, RayOptions(workers, address), view)
    except KeyboardInterrupt:
        say("Interrupted. " + (_way_on(view.folder, flags) if view.folder else "Nothing was trained."))
        raise
    except (InputError, RunError) as error:
        if view.folder and not isinstance(error, DivergedError):
            error.add_note(_way_on(view.folder, flags))
        raise
    assert view.folder is not None
    _conclude(summary, short(view.folder), time.monotonic() - began)


def _way_on(folder: Path, flags: list[str]) -> str:
    return f"Every finished round is saved. To go on: {command('resume', short(folder), *flags)}"


def _conclude(summary: dict[str, Any], folder: str, seconds: float) -> None:
    rounds, config = summary["rounds"], os.path.join(folder, "config.yaml")
    validation = f" (validation {summary['validation_accuracy']:.1%})" if "validation_accuracy" in summary else ""
    result(f"\nTest accuracy {summary['accuracy']:.1%}{validation} after round {rounds}, in {duration(seconds)}.")
    if summary["dropped_updates"]:
        result(f"{summary['dropped_updates']} updates were dropped; metrics.jsonl says which, and why.")
    result(f"The model, its metrics and its config are in {folder}\n\nTry next:")
    for what, arguments in (
        ("score the model", ["evaluate", folder]),
        ("train it further", ["resume", folder, f"federation.rounds={2 * rounds}"]),
        ("skew the shards more", ["run", config, "partition.alpha=0.1"]),
        ("use your own images", ["run", config, "data.source=FOLDER"]),
        ("see the presets", ["presets"]),
    ):
        result(f"  {what:<22}{command(*arguments)}")
