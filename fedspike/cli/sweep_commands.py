"""`fedspike sweep` and `fedspike report`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedspike.cli.arguments import absolute
from fedspike.cli.run_commands import RayAddress
from fedspike.cli.terminal import command, duration, result, say, short, tell
from fedspike.common.errors import InputError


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
    inline: Annotated[bool, typer.Option("--inline", help="Run one after another in this one process.")] = False,
    ray_address: RayAddress = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs and estimate their time.")] = False,
) -> None:
    """Run a grid of configs over several seeds, and tabulate them. The same command goes on where it stopped."""
    from fedspike.cli.sweep_steps import Sweeper
    from fedspike.server.report import REPORT_FILE

    sweeper = Sweeper(source, overrides or (), base, out, jobs, inline, ray_address, tell)
    if dry_run:
        seconds = sweeper.seconds()
        return result(f"{sweeper.outline}: about {duration(seconds)} at this machine's pace. Nothing was run.")
    try:
        sweeper.play()
    except KeyboardInterrupt:
        say(f"Interrupted. Every finished round is saved. To go on: {command(*sys.argv[1:])}")
        raise
    result(sweeper.write_tables())
    sweeper.write_report()
    where = short(sweeper.folder)
    say(f"± is a 95% interval over seeds. {REPORT_FILE}, figures/, the tables and results.csv are in {where}")
    sweeper.raise_for_failures()


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or a sweep's folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: report.html, in the folder if there is one.")
    ] = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save each figure as a file here.")] = None,
    kind: Annotated[Literal["svg", "pdf"], typer.Option("--format", help="Of those files.")] = "svg",
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a sweep: what to show, such as ece. Default: the accuracy.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="AXIS", help="Of a sweep: the axis across its table.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="AXIS=LABEL", help="Of a sweep: keep only these cells. Repeatable.")
    ] = None,
) -> None:
    """Write one page about one run or a sweep, or comparing several runs."""
    from fedspike.server.report import REPORT_FILE
    from fedspike.server.run.results import CONFIG_FILE, load_run
    from fedspike.sim.sweep.grid import GRID_FILE, Grid

    given = [absolute(path) for path in runs]
    export = absolute(figures) if figures else None
    page = absolute(out or (given[0] if len(given) == 1 else Path()) / REPORT_FILE)
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}, but it must name an .html file.")
    if len(given) == 1 and os.path.isfile(given[0] / GRID_FILE):
        from fedspike.sim.sweep.report import write_sweep_report

        folder = given[0]
        grid = Grid.read(folder).only(only or ())
        write_sweep_report(grid, folder.name, page, export, kind, metric, columns, grid.begun(folder))
    elif metric or columns or only:
        raise InputError(
            f"--metric, --columns and --only need one sweep's folder, with its {GRID_FILE}. "
            "To add that file to an older sweep, give its `fedspike sweep` command again."
        )
    else:
        from fedspike.server.report.page import write_report

        folders: list[Path] = []
        for path in given:
            folders += [file.parent for file in sorted(path.glob(f"runs/*/{CONFIG_FILE}"))] or [path]
        write_report([load_run(folder) for folder in dict.fromkeys(folders)], page, export, kind)
    result(f"Wrote {short(page)}" + (f", and its figures to {short(export)}" if export else ""))
