"""`fedspike sweep` and `fedspike report`."""

import importlib.util
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedspike.cli.arguments import absolute
from fedspike.cli.running import RayAddress
from fedspike.cli.terminal import command, duration, result, say, short, tell
from fedspike.common.errors import InputError, RunError


class Kind(StrEnum):
    svg = "svg"
    pdf = "pdf"


def sweep(
    source: Annotated[
        str, typer.Argument(metavar="SWEEP|FILE.yaml", help="A file, or a shipped one such as sdfil-table-2.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[key=value ...]", help="For every run; or an axis or seeds, to narrow it."),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="PRESET|FILE.yaml", help="In place of the sweep's extends.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/NAME.")] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Runs at once. Default: what the cores and memory hold.")
    ] = None,
    ray_address: RayAddress = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs and estimate their time.")] = False,
) -> None:
    """Run a grid of configs over several seeds, and tabulate them. The same command goes on where it stopped."""
    from fedspike.sim.sweep.plan import read_sweep

    planned, folder = read_sweep(source, base, overrides or ()), absolute(out or Path("runs", Path(source).stem))
    if ray_address and importlib.util.find_spec("ray") is None:
        raise InputError("--ray-address needs Ray. Install fedspike with its sim extra: pip install '.[sim]'")
    if os.path.exists(folder) and not (folder / "runs").is_dir() and (not folder.is_dir() or os.listdir(folder)):
        raise InputError(f"{folder} is neither empty nor a sweep's folder. Choose another --out.")
    from fedspike.sim.sweep import running, tables
    from fedspike.sim.sweep.costs import Costs

    runs, costs, total = running.pending(planned, folder), Costs(tell), sum(len(cell.configs) for cell in planned.cells)
    sharing = running.share(runs, costs, jobs, ray_address) if runs else running.Sharing(1, 1)
    line = f"{total:,} run{'s' * (total > 1)}, {len(runs):,} still to do, {sharing.jobs} at a time"
    if dry_run:
        ends = [0.0] * sharing.jobs
        for run in runs:
            workers = min(sharing.workers, run.config.federation.per_round)
            ends[ends.index(min(ends))] += costs.seconds(run.config, run.rounds_left) / workers
        return result(f"{line}: about {duration(max(ends))} at this machine's pace. Nothing was run.")
    say(f"{line}, in {short(folder)}")
    try:
        if runs:
            running.run_all(runs, folder, sharing, tell)
    except KeyboardInterrupt:
        if folder.is_dir():
            tables.write_tables(planned, folder)
        say(f"Interrupted. Every finished round is saved. To go on: {command(*sys.argv[1:])}")
        raise
    result(tables.write_tables(planned, folder))
    say(f"± is a 95% interval over seeds. results.csv, classes.csv, table.md and table.tex are in {short(folder)}")
    if failed := running.pending(planned, folder):
        raise RunError(
            f"{len(failed):,} of the {total:,} runs failed; results.csv says why. The same command tries them again."
        )


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or a sweep's folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: report.html, in the folder if there is one.")
    ] = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save each figure as a file here.")] = None,
    kind: Annotated[Kind, typer.Option("--format", help="Of those files.")] = Kind.svg,
) -> None:
    """Write one page about one run, or comparing several."""
    from fedspike.server.report import REPORT_FILE
    from fedspike.server.results import CONFIG_FILE, load_run

    given = [absolute(path) for path in runs]
    inside = ([file.parent for file in sorted(path.glob(f"runs/*/{CONFIG_FILE}"))] or [path] for path in given)
    found = [load_run(folder) for folder in dict.fromkeys(folder for folders in inside for folder in folders)]
    page = absolute(out or (given[0] if len(given) == 1 else Path()) / REPORT_FILE)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}, but it must name an .html file.")
    from fedspike.server.report.page import write_report

    write_report(found, page, absolute(figures) if figures else None, kind.value)
    result(f"Wrote {short(page)}" + (f", and its figures to {short(absolute(figures))}" if figures else ""))
