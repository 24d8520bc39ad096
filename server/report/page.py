"""Figures and numbers laid out as a page. It has no script, and loads nothing."""

import base64
import io
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib.style

from fedspike.common.config.checking import flatten
from fedspike.common.config.loading import to_yaml
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError, RunError
from fedspike.common.formats.files import write_atomically
from fedspike.server.report import figures
from fedspike.server.report.canvas import STYLE, Plot, printable
from fedspike.server.run.health import Health
from fedspike.server.run.results import Run

MOST_RUNS, MOST_IN_DETAIL = 40, 8


class Overview(NamedTuple):
    """What heads a sweep's page, in place of a curve for each run."""

    title: str
    table: Sequence[Sequence[str]]
    caption: str
    plots: Iterable[Plot]


def write_report(
    runs: Sequence[Run], path: Path, export: Path | None = None, kind: str = "svg", sweep: Overview | None = None
) -> None:
    """With `export`, that folder also gets each figure as a file of this kind."""
    if len(runs) > MOST_RUNS:
        raise InputError(f"A report holds at most {MOST_RUNS} runs, and these are {len(runs):,}. Name fewer.")
    names = _names(runs) if runs else []
    try:
        # A glyph that matplotlib's font lacks is drawn by the browser's.
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
            heading = sweep.plots if sweep else figures.curves(runs, names)
            overview = [_shown(plot, "", export, kind) for plot in heading]
            sections = []
            for number, (name, run) in enumerate(zip(names, runs, strict=True), start=1):
                plots = figures.details(run) if len(runs) <= MOST_IN_DETAIL else ()
                prefix = f"{number}-" if len(runs) > 1 or sweep else ""
                shown = [_shown(plot, prefix, export, kind) for plot in plots]
                config = "\n".join(map(printable, to_yaml(run.config).splitlines()))
                alarms = list(map(printable, Health(run.config, run.metrics).warnings))
                texts = {"config": config, "warnings": alarms, "noise": _noised(run.config)}
                sections.append({"name": name, "run": run, "plots": shown, **texts})
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
        page = environment.from_string(template).render(
            overview=overview, sections=sections, differing=_differing(runs) if runs else {}, sweep=sweep
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise RunError(f"Cannot write {error.filename or path}: {error.strerror}.") from None


def _noised(config: Config) -> str:
    """Which tensors left a client without noise."""
    statistics = "the batch norms' running statistics (running_mean, running_var and num_batches_tracked)"
    if config.privacy.by_server:
        return "Every tensor left its client clipped and without noise. The server noised their sum."
    if config.privacy.epsilon:
        return "No tensor left a client without noise: each clipped and noised its weights and running statistics."
    others = "as did its sample count, losses and spike rates"
    if config.method.name != "fedavg":
        others += f", and any extras and metrics of {config.method.name}. Tensors that it keeps local did not leave"
    if config.noise.strength:
        return f"A client noised only the change of its weights; {statistics} left it without noise, {others}."
    return f"The change of the weights and {statistics} left each client without noise, {others}."


def _names(runs: Sequence[Run]) -> list[str]:
    folders = [os.path.abspath(run.folder) for run in runs]
    parent = os.path.commonpath([os.path.dirname(folder) for folder in folders])
    return [printable(os.path.relpath(folder, parent)) for folder in folders]


def _differing(runs: Sequence[Run]) -> dict[str, list[Any]]:
    settings = [flatten(run.config) for run in runs]
    columns = {key: [own.get(key, "") for own in settings] for some in settings for key in some}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}


def _shown(plot: Plot, prefix: str, export: Path | None, kind: str) -> dict[str, str]:
    svg = io.BytesIO()
    if layout := plot.figure.get_layout_engine():  # left to `savefig`, this would cost a whole drawing more
        layout.execute(plot.figure)
        plot.figure.set_layout_engine(None)
    plot.figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    if export:
        export.mkdir(parents=True, exist_ok=True)
        plot.figure.savefig(export / f"{prefix}{plot.name}.{kind}", dpi=300)
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return {"file": f"{prefix}{plot.name}.svg", "title": plot.title, "caption": plot.caption, "source": source}
