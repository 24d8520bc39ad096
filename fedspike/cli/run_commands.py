"""`fedspike run` and `fedspike resume`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedspike.cli.arguments import RunFolder, Words, absolute, configured
from fedspike.cli.terminal import command, result, say
from fedspike.common.errors import InputError, check_counts
from fedspike.common.events import Observer
from fedspike.common.startup import loading

if TYPE_CHECKING:
    from fedspike.common.config.schema import Config
    from fedspike.sim.job import Job, NewRun

Workers = Annotated[
    int | None,
    typer.Option(min=1, help="Clients that train at once. Default: what the cores and memory hold."),
]
Inline = Annotated[bool, typer.Option("--inline", help="Run in this one process, without Ray.")]
RayAddress = Annotated[str | None, typer.Option(metavar="ADDR", help="Use the Ray cluster at HOST:PORT, or auto.")]


def run(
    words: Words = None,
    out: RunFolder = None,
    workers: Workers = None,
    inline: Inline = False,
    ray_address: RayAddress = None,
) -> None:
    """Train a model in a simulated federation."""
    execute(new_run(*configured(words), out), workers, inline, ray_address)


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

    execute(Resume(absolute(folder), tuple(overrides or ())), workers, inline, ray_address)


def new_run(config: Config, name: str, out: str | os.PathLike[str] | None) -> NewRun:
    from fedspike.sim.job import NewRun

    return NewRun(config, absolute(out or Path("runs", name)), numbered=not out)


def execute(job: Job, workers: int | None, inline: bool, address: str | None) -> None:
    from fedspike.cli.progress import watch

    flags = ["--inline"] if inline else ["--ray-address", address] if address else []
    work = prepare(job, workers, inline, address)
    if inline:
        with loading():
            importlib.import_module("fedspike.sim.inline")
    summary, folder = watch(work, way_on=lambda folder: command("resume", folder, *flags))
    _suggest(folder, summary)


def prepare(job: Job, workers: int | None, inline: bool, address: str | None) -> Callable[[Observer], dict[str, Any]]:
    from fedspike.common.config.idle import refuse_idle
    from fedspike.common.config.idle_rules import SIMULATED
    from fedspike.sim.job import NewRun, RayOptions

    check_counts(workers=workers)
    if isinstance(job, NewRun):
        refuse_idle(job.config, SIMULATED)
    if inline and (address or (workers or 1) > 1):
        other = "--ray-address" if address else "--workers"
        raise InputError(f"--inline runs without Ray, so it cannot go with {other}.")
    if not inline and importlib.util.find_spec("ray") is None:
        install = "To add it, install fedspike with its sim extra: pip install '.[sim]'"
        if address:
            raise InputError(f"--ray-address needs Ray, which is not installed. {install}")
        say(f"Ray is not installed, so the clients train inline, one after another. {install}")
        inline = True

    def work(observe: Observer) -> dict[str, Any]:
        if inline:
            from fedspike.sim.inline import run_inline

            return run_inline(job, observe)
        from fedspike.sim.ray.supervisor import run_on_ray

        return run_on_ray(job, RayOptions(workers, address), observe)

    return work


def _suggest(folder: str, summary: dict[str, Any]) -> None:
    from fedspike.common.config.idle import idle_by
    from fedspike.server.run.results import load_run

    is_skewed = not idle_by("partition.alpha", load_run(folder).config)
    config, longer = os.path.join(folder, "config.yaml"), f"federation.rounds={2 * summary['rounds']}"
    result("\nTry next:")
    for what, arguments in (
        ("score the model", ["evaluate", folder]),
        ("label new files", ["predict", "--help"]),
        *([] if "privacy" in summary else [("train it further", ["resume", folder, longer])]),
        *([("skew the shards more", ["run", config, "partition.alpha=0.1"])] if is_skewed else []),
        ("use your own data", ["run", config, "data.source=FOLDER"]),
        ("try real nodes", ["testbed"]),
        ("see the presets", ["presets"]),
    ):
        result(f"  {what:<22}{command(*arguments)}")
