"""A sweep's results as files: CSV with a line for each run, and a table of means in Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fedspike.common.errors import RunError
from fedspike.common.files import write_atomically
from fedspike.sim.sweep.intervals import mean_and_margin
from fedspike.sim.sweep.plan import Cell, Sweep
from fedspike.sim.sweep.running import stored, why_not

MEASURES = ("accuracy", "nll", "brier", "ece", "validation_accuracy", "upload_bytes", "seconds")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}

Summaries = dict[int, dict[str, Any]]  # of a cell's finished runs, by seed


def write_tables(sweep: Sweep, out: Path) -> str:
    """Returns the Markdown."""
    axes = list(sweep.cells[0].labels)
    runs: list[list[Any]] = [
        [*axes, "seed", "status", *MEASURES, "microjoules", "published_accuracy", "folder", "error", "epsilon"]
    ]
    classes: list[list[Any]] = [[*axes, "seed", "class", "accuracy"]]
    finished: list[Summaries] = []
    for cell in sweep.cells:
        finished.append({})
        for config in cell.configs:
            folder, place = cell.folder(config, out), [*cell.labels.values(), config.seed]
            summary = (run.summary if (run := stored(folder)) else None) or {}
            error = None if summary else why_not(folder)
            numbers = [*map(summary.get, MEASURES), (summary.get("energy") or {}).get("microjoules"), cell.published]
            status = "done" if summary else "failed" if error else "unfinished"
            runs.append(
                [*place, status, *numbers, f"runs/{folder.name}", error, summary.get("privacy", {}).get("epsilon")]
            )
            if summary:
                finished[-1][config.seed] = summary
                classes += [[*place, *pair] for pair in zip(summary["classes"], summary["class_accuracy"], strict=True)]
    rows = _means(sweep, finished)
    files = {"results.csv": as_csv(runs), "classes.csv": as_csv(classes)}
    try:
        for name, text in (files | {"table.md": as_markdown(rows), "table.tex": as_latex(rows)}).items():
            write_atomically(out / name, text.encode(errors="replace"))
    except OSError as error:
        raise RunError(f"Cannot write to {out}: {error.strerror}.") from None
    return as_markdown(rows)


def _means(sweep: Sweep, finished: list[Summaries]) -> list[list[str]]:
    """Where every run has a validation split, the table shows that, so a choice by it never saw the test set."""
    summaries = [summary for own in finished for summary in own.values()]
    key = "validation_accuracy" if summaries and all("validation_accuracy" in s for s in summaries) else "accuracy"

    def baseline_of(cell: Cell) -> Summaries:
        axis, label = sweep.baseline or ("", "")
        wanted = cell.labels | {axis: label}
        pairs = zip(sweep.cells, finished, strict=True)
        return next((own for other, own in pairs if other.labels == wanted and other is not cell), {})

    any_published = any(cell.published is not None for cell in sweep.cells)
    head = [*sweep.cells[0].labels, "Seeds", f"{'Validation' if key != 'accuracy' else 'Test'} accuracy (%)"]
    rows = [head + ([f"Against {sweep.baseline[1]}"] if sweep.baseline else []) + ["Published"] * any_published]
    for cell, own in zip(sweep.cells, finished, strict=True):
        count = str(len(own)) if len(own) == len(cell.configs) else f"{len(own)} of {len(cell.configs)}"
        row = [*cell.labels.values(), count, _interval([summary[key] for summary in own.values()])]
        if sweep.baseline:
            other = baseline_of(cell)
            row.append(_interval([own[seed][key] - other[seed][key] for seed in own if seed in other], "+"))
        rows.append(row + ["" if cell.published is None else f"{100 * cell.published:.2f}"] * any_published)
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


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    special = r"[\\`*\[\]<>|&~$]|\b_|_\b"
    cells = [[re.sub(special, r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


def as_latex(rows: Sequence[Sequence[str]]) -> str:
    head, *body = (
        " & ".join(" ".join(c.split()).translate(str.maketrans(LATEX)) for c in row) + r" \\" for row in rows
    )
    lines = [
        rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
        r"\hline",
        head,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
