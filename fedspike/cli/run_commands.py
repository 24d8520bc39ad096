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
from fedspike.common.fast_imports import loading

if TYPE_CHECKING:
    from fedspike.common.config.schema import Config
    from fedspike.sim.job import Job, NewRun

ADD_RAY = "To add it, install fedspike with its sim extra: pip install '.[sim]'"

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

    check_place(inline, address, workers=workers)
    if isinstance(job, NewRun):
        refuse_idle(job.config, SIMULATED)
    if not inline and importlib.util.find_spec("ray") is None:
        say(f"Ray is not installed, so the clients train inline, one after another. {ADD_RAY}")
        inline = True

    def work(observe: Observer) -> dict[str, Any]:
        if inline:
            from fedspike.sim.inline import run_inline

            return run_inline(job, observe)
        from fedspike.sim.ray.supervisor import run_on_ray

        return run_on_ray(job, RayOptions(workers, address), observe)

    return work


def check_place(inline: bool, address: str | None, **at_once: int | None) -> None:
    check_counts(**at_once)
    others = ["ray-address"] if address else [name for name, count in at_once.items() if (count or 1) > 1]
    if inline and others:
        raise InputError(f"--inline is one process, without Ray, so it cannot go with --{others[0]}.")
    if address and importlib.util.find_spec("ray") is None:
        raise InputError(f"--ray-address needs Ray, which is not installed. {ADD_RAY}")


def _suggest(folder: str, summary: dict[str, Any]) -> None:
    from fedspike.common.config.idle import idle_by
    from fedspike.server.run.results import load_run

    is_skewed = not idle_by("partition.alpha", load_run(folder).config)
    config, longer = os.path.join(folder, "config.yaml"), f"federation.rounds={2 * summary['rounds']}"
    whose = ["--client", next(iter(summary.get("personal_accuracies", "K")))] if summary["personal_models"] else []
    result("\nTry next:")
    for what, arguments in (
        ("score the model", ["evaluate", folder, *whose]),
        ("label new files", ["predict", "--help"]),
        *([] if "privacy" in summary else [("train it further", ["resume", folder, longer])]),
        *([("skew the shards more", ["run", config, "partition.alpha=0.1"])] if is_skewed else []),
        ("use your own data", ["run", config, "data.source=FOLDER"]),
        ("try real nodes", ["testbed"]),
        ("see the presets", ["presets"]),
    ):
        result(f"  {what:<22}{command(*arguments)}")
