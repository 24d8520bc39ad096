"""What the headings of a table of readings say, and what a look at its first lines tells about the file."""

import csv
import itertools
import re
from contextlib import suppress
from pathlib import Path

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds import kind_named
from fedspike.common.data.names import words
from fedspike.common.data.tables.columns import HEADINGS, MARKS, bare, known_places
from fedspike.common.data.tables.dialect import Dialect, dialect_of, number
from fedspike.common.data.tables.rows import START_BYTES, as_csv
from fedspike.common.errors import InputError

CLOCKS = {"t", "ts", "time", "timestamp", "timestamps", "datetime", "date", "seconds", "millis", "elapsed"}
COUNTERS = {"", "id", "index", "row", "rowid", "sample", "step", "unnamed:0"}
UNITS = {1.0: "s|secs?|seconds", 1e-3: "ms|msec|millis.*", 1e-6: "[uµμ]s|usec|micros.*", 1e-9: "ns|nsec|nanos.*"}


def look_at(file: Path, by_values: bool = True) -> Dialect:
    """Whatever is wrong with the file is left for its reader to say."""
    with suppress(InputError, csv.Error):
        if file.is_file():
            return as_csv(file, lambda text: dialect_of(text.readlines(START_BYTES), by_values))
    return Dialect(",")


def holds_readings(file: Path) -> bool:
    """Whether it starts with measured numbers, and with no name of a file."""
    dialect = look_at(file)
    cells = dialect.rows[0] if dialect.rows else []
    names_files = any(map(kind_named, cells)) or any(
        "id" in words(name) or bare(name) in HEADINGS["file"] for name in dialect.headings
    )
    return not names_files and any(number(cell) is not None and not cell.lstrip("-").isdecimal() for cell in cells)


def marks_in(dialect: Dialect, config: DataConfig, file: Path) -> dict[int, str]:
    """By place, the columns that say what a reading belongs to. A second one of a kind is a "note"."""
    by_values, named = config.read_by == "values", bare(config.label_column or "")
    headings = [
        "" if by_values and bare(name) != named and _is_measured(dialect, place) else name
        for place, name in enumerate(dialect.headings)
    ]
    unlabelled = config.model_copy(update={"label_column": None})
    places = known_places(headings, config if named and named in map(bare, headings) else unlabelled, file)
    notes: dict[int, str] = {}
    for key, names in (MARKS | ({"fold": ("fold", "kfold")} if by_values else {})).items():
        found = [place for place, name in enumerate(headings) if bare(name) in names and place not in places.values()]
        places = dict.fromkeys([key], found[0]) | places if found else places
        alike = (place for place, name in enumerate(headings) if bare(name) in (*names, *HEADINGS.get(key, ())))
        notes |= dict.fromkeys(alike, "note") if by_values else {}
    marks = notes | {place: key for key, place in places.items() if key != "file" and (by_values or key != "fold")}
    return {place: key for place, key in marks.items() if headings[place] not in config.columns}


def _is_measured(dialect: Dialect, place: int) -> bool:
    """Fractions that change from row to row are no marks, whatever they are called."""
    values = [number(row[place]) or 0.0 for row in dialect.rows if place < len(row)]
    return 2 * sum(before != own and own % 1 > 0 for before, own in itertools.pairwise(values)) > len(values)


def says_time(heading: str) -> bool:
    return bool(CLOCKS.intersection(words(heading))) and heading not in ("T", "Ts")  # which are temperatures


def is_called_time(heading: str) -> bool:
    """Apart from its unit. "time left" and "time step" are not, nor is a "t", which often counts the rows."""
    return bool({"time", "timestamp"}.intersection(words(heading)[: -1 if unit_in(heading) else None][-1:]))


def unit_in(heading: str) -> float | None:
    """In seconds, where a heading such as "Zeit (ms)" ends in a unit of time."""
    last = "" if "/" in heading else "".join(words(heading)[-1:])
    return next((unit for unit, names in UNITS.items() if re.fullmatch(names, last)), None)
