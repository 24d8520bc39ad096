"""A sweep's results as files: CSV with a line for each run, and tables of means in Markdown and LaTeX."""

import csv
import io
import json
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fedspike.common.config.checking import is_key
from fedspike.common.formats.files import write_atomically, writing
from fedspike.sim.sweep.grid import GRID_FILE, Grid, Layout, Place, Results, described, final_value
from fedspike.sim.sweep.intervals import mean_and_margin
from fedspike.sim.sweep.plan import Sweep
from fedspike.sim.sweep.running import why_not

MEASURES = ("accuracy", "nll", "brier", "ece", "validation_accuracy", "upload_bytes", "seconds", "microjoules")
# These come last, so that no older column moves. The metrics that plug-ins log follow them.
LATER = ("epsilon", "spike_rate", "validation_nll", "validation_ece", "personal_accuracy", "download_bytes")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def write_tables(sweep: Sweep, out: Path) -> str:
    """Returns the Markdown."""
    places = []
    for cell in sweep.cells:
        names = [cell.folder(config, out).name for config in cell.configs]
        places.append(Place(labels=cell.labels, folders=names, published=cell.published))
    grid = Grid.of(Layout(cells=places), out)
    finished, later = {run.folder.name: run for run in grid.runs}, (*LATER, *grid.logged)
    runs: list[list[Any]] = [[*grid.axes, "seed", "status", *MEASURES, "published_accuracy", "folder", "error", *later]]
    classes: list[list[Any]] = [[*grid.axes, "seed", "class", "accuracy"]]
    for cell, place in zip(sweep.cells, places, strict=True):
        for config, name in zip(cell.configs, place.folders, strict=True):
            run, labels = finished.get(name), [*cell.labels.values(), config.seed]
            error = None if run else why_not(out / "runs" / name)
            status = "done" if run else "failed" if error else "unfinished"
            first, last = ([run and final_value(run, key) for key in keys] for keys in (MEASURES, later))
            runs.append([*labels, status, *first, cell.published, f"runs/{name}", error, *last])
            if run and run.summary and not run.personal_models:
                by_class = zip(run.summary["classes"], run.summary["class_accuracy"], strict=True)
                classes += [[*labels, *pair] for pair in by_class]
    rows = _means(sweep, grid)
    files = {"results.csv": as_csv(runs), "classes.csv": as_csv(classes)}
    note = "Means over seeds, ± a 95% interval."
    files |= {"table.md": as_markdown(rows, note), "table.tex": as_latex(rows, note)}
    _write(files | {GRID_FILE: json.dumps(Layout(cells=places).model_dump(), indent=1)}, out)
    return as_markdown(rows)


def write_grid_table(rows: Sequence[Sequence[str]], note: str, out: Path, name: str) -> None:
    _write({f"{name}.md": as_markdown(rows, note), f"{name}.tex": as_latex(rows, note)}, out)


def _write(files: dict[str, str], out: Path) -> None:
    with writing(f"to {out}"):
        out.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            write_atomically(out / name, text.encode(errors="replace"))


def rows_by_columns(grid: Grid, metric: str, columns: str | None = None) -> list[list[str]]:
    """One axis across, by default the shortest of several, and the others down. A cell short of seeds says so."""
    if columns is None and grid.varying[1:]:
        columns = min(reversed(grid.varying), key=lambda axis: len(grid.axes[axis]))
    down = [axis for axis in grid.varying if axis != columns]
    heads = [described(metric).title]
    if columns is not None:
        heads = [f"{columns}={label}" if is_key(columns) else label for label in grid.labels_of(columns)]
    rows = [[*down, *heads]]
    for labels, row in grid.by(down).items():
        rows.append([*labels, *(_spread(cell, metric) for cell in row.cells)])
    return rows


def _spread(cell: Results, metric: str) -> str:
    if not (values := cell.values(metric)):
        return ""
    parts = [statistics.mean(values), *([statistics.stdev(values)] if values[1:] else [])]
    text = " ± ".join(format(part, described(metric).form).removesuffix("%") for part in parts)
    seeds = len(cell.place.folders)
    return text if len(values) == seeds else f"{text} ({len(values)} of {seeds})"


def _means(sweep: Sweep, grid: Grid) -> list[list[str]]:
    """Personal accuracy has columns of its own wherever a run has it."""
    keys = [grid.metric()]
    if keys != ["personal_accuracy"] and any(cell.values("personal_accuracy") for cell in grid.cells):
        keys.append("personal_accuracy")
    axis, label = sweep.baseline or ("", "")
    cells = {tuple(cell.place.labels.items()): cell for cell in grid.cells}
    any_published = any(cell.published is not None for cell in sweep.cells)
    head = [*grid.axes, "Seeds"]
    for key in keys:
        head += [f"{described(key).title} (%)", *[f"Against {label}"] * bool(sweep.baseline)]
    rows = [[*head, "Published"] if any_published else head]
    for cell in grid.cells:
        place, done = cell.place, len(cell.runs)
        row = [*place.labels.values(), str(done) if done == len(place.folders) else f"{done} of {len(place.folders)}"]
        for key in keys:
            own = cell.by_seed(key)
            row.append(_interval(list(own.values())))
            if sweep.baseline:
                baseline = cells[tuple((place.labels | {axis: label}).items())]
                other = {} if baseline is cell else baseline.by_seed(key)
                row.append(_interval([own[seed] - other[seed] for seed in own if seed in other], "+"))
        if any_published:
            row.append("" if place.published is None else f"{100 * place.published:.2f}")
        rows.append(row)
    return rows


def _interval(values: Sequence[float], sign: str = "") -> str:
    if not values:
        return ""
    mean, margin = mean_and_margin(values)
    return f"{100 * mean:{sign}.2f}" + ("" if margin is None else f" ± {100 * margin:.2f}")


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def safe(cell: Any) -> Any:
        formula = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
        return f"'{cell}" if formula and not re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", cell) else cell

    text = io.StringIO()
    csv.writer(text).writerows([safe(cell) for cell in row] for row in rows)
    return text.getvalue()


def as_markdown(rows: Sequence[Sequence[str]], note: str = "") -> str:
    special = r"[\\`*\[\]<>|&~$]|\b_|_\b"
    *cells, (note,) = ([re.sub(special, r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in (*rows, [note]))
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells) + (note and f"\n{note}\n")


def as_latex(rows: Sequence[Sequence[str]], note: str) -> str:
    escapes, width = str.maketrans(LATEX), len(rows[0])
    *cells, (note,) = ([" ".join(cell.split()).translate(escapes) for cell in row] for row in (*rows, [note]))
    head, *body = (" & ".join(row) + r" \\" for row in cells)
    begin, foot = rf"\begin{{tabular}}{{{'l' * width}}}", rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {note}}} \\"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", foot, r"\end{tabular}"]) + "\n"
