"""A sensor's table: a row for each reading, a column for each channel, and perhaps labels, owners, splits and times."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.columns import HEADINGS, bare, clean, known_places
from fedspike.common.data.kinds import kind_named
from fedspike.common.data.names import PARTS, words
from fedspike.common.data.rows import Row, first_rows, read_rows
from fedspike.common.data.signals.reader import LARGEST
from fedspike.common.errors import DamagedFileError, InputError, some

FURTHER_HEADINGS = {
    "label": ("activity", "activityid", "gesture"),
    "owner": ("subject", "subjectid", "user", "userid", "participant", "participantid"),
    "recording": ("recording", "recordingid", "session", "experiment", "trial", "seriesid"),
}
CLOCKS = {"t", "ts", "time", "timestamp", "timestamps", "datetime", "date", "seconds", "millis", "elapsed"}
COUNTERS = {"", "id", "index", "row", "rowid", "sample", "step", "unnamed:0"}
GAP = 5  # usual intervals
TIME_OF_DAY = re.compile(r"(?:(\d{1,2}):)?(\d\d):(\d\d(?:[.,]\d{1,9})?)")


class Run(NamedTuple):
    """Rows without a break."""

    rows: slice
    label: str | None = None
    owner: str | None = None
    part: str | None = None


class Log(NamedTuple):
    values: np.ndarray
    columns: tuple[str, ...]  # none without headings
    runs: list[Run]
    gaps: int = 0
    unread_clock: bool = False


def has_labels(file: Path, config: DataConfig) -> bool:
    return "label" in _places(_headings(first_rows(file)), config, file)


def holds_readings(file: Path) -> bool:
    """Whether it starts with measured numbers, and with no name of a file."""
    headings, cells = ([own for _, own in first_rows(file)] + [[], []])[:2]
    names_files = any(map(kind_named, cells)) or any(
        "id" in words(name) or bare(name) in HEADINGS["file"] for name in headings
    )
    return not names_files and any(_number(cell) is not None and not cell.lstrip("-").isdecimal() for cell in cells)


def read_log(file: Path, wanted: tuple[str, ...], config: DataConfig) -> Log:
    """Without `wanted`, every column is a channel that says nothing else by its heading."""
    rows = read_rows(file)
    headings = _headings(rows)
    if not (body := rows[bool(headings) :]):
        raise DamagedFileError(f"{file} has no readings.")
    width = len(rows[0][1])
    if uneven := next((number for number, cells in body if len(cells) < width or any(cells[width:])), None):
        raise DamagedFileError(f"{file}, line {uneven} does not have the {width} cells of the first line.")
    numbers, table = [number for number, _ in body], list(zip(*(cells[:width] for _, cells in body), strict=True))
    places = _places(headings, config, file)
    chosen = _channels(headings, wanted, places, table, file)
    names = headings or [str(place + 1) for place in range(width)]
    values = np.stack([_numbers(table[place], numbers, file, names[place]) for place in chosen], axis=1)
    marks = {key: np.array(table[place]) for key, place in places.items()}
    changes = np.zeros(len(body) - 1, bool)
    for key, cells in marks.items():
        marks[key] = cells = _cleaned(cells)
        changes |= cells[1:] != cells[:-1]
    clocks = [place for place, name in enumerate(headings) if _is_clock(name) and place not in chosen]
    clock = min(clocks, key=lambda place: bare(headings[place]) == "date", default=None)  # a date alone is too coarse
    times = np.zeros(len(body)) if clock is None else _times(table[clock])
    gaps = _gaps(times) & ~changes
    ends = [0, *(np.flatnonzero(changes | gaps) + 1).tolist(), len(body)]
    runs = [_run(slice(*pair), marks, f"{file}, line {numbers[pair[0]]}") for pair in itertools.pairwise(ends)]
    columns = wanted or tuple(headings[place] for place in chosen if headings)
    return Log(values, columns, runs, int(gaps.sum()), bool(np.isnan(times).any()))


def _headings(rows: Sequence[Row]) -> list[str]:
    first = rows[0][1] if rows else []
    return first if any(cell and _number(cell) is None for cell in first) else []


def _places(headings: Sequence[str], config: DataConfig, file: Path) -> dict[str, int]:
    unlabelled = config.model_copy(update={"label_column": None})
    has_named = bare(config.label_column or "") in map(bare, headings)
    places = known_places(headings, config if has_named else unlabelled, file)
    for key, names in FURTHER_HEADINGS.items():
        found = [place for place, name in enumerate(headings) if bare(name) in names and place not in places.values()]
        places = dict.fromkeys([key], found[0]) | places if found else places
    return {key: place for key, place in places.items() if key != "file" and headings[place] not in config.columns}


def _is_clock(heading: str) -> bool:
    return bool(CLOCKS.intersection(words(heading))) and heading not in ("T", "Ts")  # which are temperatures


def _channels(
    headings: Sequence[str], wanted: Sequence[str], places: dict[str, int], table: Sequence[Sequence[str]], file: Path
) -> list[int]:
    if not headings:
        return [place for place, cells in enumerate(table) if any(cells)]
    known = [bare(name) for name in headings]
    if not wanted:
        free = (name for place, name in enumerate(headings) if place not in places.values())
        wanted = [name for name in free if not _is_clock(name) and bare(name) not in COUNTERS]
    if not wanted:
        raise InputError(f"{file} has no column of readings. Its columns are: {some(headings, 10)[:300]}.")
    for name in wanted:
        if (count := headings.count(name) or known.count(bare(name))) != 1:
            has = "no column" if not count else "several columns"
            raise InputError(f"{file} has {has} called {name}. Its columns are: {some(headings, 10)[:300]}.")
    return [headings.index(name) if name in headings else known.index(bare(name)) for name in wanted]


def _number(cell: str) -> float | None:
    """A comma that is no delimiter is a decimal one."""
    with suppress(ValueError):
        return float(cell.replace(",", "."))
    return None


def _numbers(cells: Sequence[str], lines: Sequence[int], file: Path, name: str) -> np.ndarray:
    values = np.array([_number(cell) for cell in cells], float)
    if len(bad := np.flatnonzero(~(np.abs(values) <= LARGEST))):
        cell = cells[bad[0]]
        found = f"{cell[:40]!r}, which is no reading" if cell else "a gap"
        raise DamagedFileError(
            f"{file}, line {lines[bad[0]]}: the column {name} has {found}. Fill it in, or name the channels to read "
            "in data.columns."
        )
    return values.astype(np.float32)


def _cleaned(cells: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array([clean(cell) for cell in distinct.tolist()])[places]


def _times(cells: Sequence[str]) -> np.ndarray:
    """Numbers, ISO 8601, or else the time of day, since a date may have its day or its month first. NaN if unread."""
    if not np.isnan(times := np.array([_number(cell) for cell in cells], float)).all():
        return times
    with suppress(ValueError):
        moments = np.array([cell.removesuffix("Z") for cell in cells], "datetime64[us]")
        return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    found = [list(map(_number, own.groups("0"))) if own else [None] * 3 for own in map(TIME_OF_DAY.search, cells)]
    return np.array(found, float) @ [3600, 60, 1]


def _gaps(times: np.ndarray) -> np.ndarray:
    """Where the time leaps ahead or starts again."""
    intervals = np.diff(times)
    usual = np.median(intervals[intervals > 0]) if (intervals > 0).any() else np.inf
    return np.abs(intervals) > GAP * usual


def _run(rows: slice, marks: dict[str, np.ndarray], where: str) -> Run:
    label, owner, split = (str(marks[key][rows.start]) if key in marks else None for key in ("label", "owner", "split"))
    if split is not None and split.lower() not in PARTS:
        raise InputError(f"{where}: the split is {split[:80]!r}, but it must be train, val or test.")
    return Run(rows, label, owner or None, split and PARTS[split.lower()])
