"""A sweep's page: its table of rows by columns, and its figures."""

from collections.abc import Sequence
from pathlib import Path

from fedspike.server.report.page import MOST_RUNS, Overview, write_report
from fedspike.server.run.results import Run
from fedspike.sim.sweep import figures
from fedspike.sim.sweep.figures import file_name
from fedspike.sim.sweep.grid import Grid, applies, described
from fedspike.sim.sweep.tables import rows_by_columns, write_grid_table

LEFT_OUT = " Runs with local tensors have no whole global model. To see them, add --metric personal_accuracy."


def write_sweep_report(
    grid: Grid,
    name: str,
    page: Path,
    export: Path | None,
    kind: str = "svg",
    metric: str | None = None,
    columns: str | None = None,
    runs: Sequence[Run] = (),
) -> None:
    """`export` gets each figure and the table as files. `runs` are shown one by one as well, if they are few."""
    metric = grid.metric(metric)
    table = rows_by_columns(grid, metric, columns)
    unit = " (%)" if described(metric).form.endswith("%") else ""
    caption = f"{described(metric).title}{unit}: means over seeds, ± a standard deviation."
    left_out = "" if all(applies(metric, run) for run in grid.runs) else LEFT_OUT
    overview = Overview(name, table, caption + left_out, figures.plots(grid, metric))
    write_report(runs if len(runs) <= MOST_RUNS else [], page, export, kind, overview)
    if export:
        write_grid_table(table, caption, export, "grid" if metric == grid.metric() else file_name(f"grid-{metric}"))
