"""A sensor's table as readings, in runs of rows without a break."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds.series import by_headings, roles
from fedspike.common.data.kinds.series.breaks import arrange, changes_in
from fedspike.common.data.kinds.series.clock import Pace, gaps_in, pace_of, unwrapped
from fedspike.common.data.kinds.series.order import check_order
from fedspike.common.data.kinds.series.roles import Table
from fedspike.common.data.names import PARTS
from fedspike.common.data.tables.headings import is_called_time, says_time, unit_in
from fedspike.common.data.tables.sheet import Column, Sheet, read_sheet
from fedspike.common.errors import DamagedFileError, InputError

CHECKED = 8  # tables; at rest, a sensor shows no order


class Run(NamedTuple):
    rows: slice
    marks: tuple[str | None, ...] = ()  # its label, owner, part, recording and fold
    pace: Pace | None = None


class Log(NamedTuple):
    values: np.ndarray
    runs: list[Run]
    gaps: int = 0
    passed: int = 0  # lines that are no readings
    unread_clock: bool = False


def read_table(file: Path, config: DataConfig) -> Table:
    sheet = read_sheet(file, config)
    if config.read_by == "headings":
        return Table(sheet, changes_in([own for own in sheet.columns if own.mark], len(sheet.lines)))
    return Table(sheet, arrange(sheet))


def one_row(file: Path) -> InputError:
    return DamagedFileError(f"{file} has only one row, but a series has a row for each reading. Reshape or remove it.")


def channels_of(tables: Sequence[Table], config: DataConfig) -> tuple[list[Column], list[str]]:
    """Of the first table, where data.columns names none; and the names of those that are left out for their values."""
    if config.read_by == "headings":
        return by_headings.channels_of(tables[0].sheet), []
    channels, left_out = roles.channels_of(tables)
    for table in tables[:: 1 + len(tables) // CHECKED]:
        check_order(table, [own for channel in channels for own in table.called(channel.name)])
    return channels, left_out


def log_of(table: Table, wanted: Sequence[str], count: int, config: DataConfig) -> Log:
    """The channels go by their headings, or else by position."""
    sheet, changes = table
    if sheet.has_headings and wanted:
        channels = roles.named(sheet, wanted)
    else:
        channels = roles.by_position(table, count) if config.read_by == "values" else by_headings.channels_of(sheet)
    values = np.stack([_readings(own, sheet.file) for own in channels] or [np.empty(0)], 1, dtype=np.float32)
    if len(values) == 1 and config.read_by == "values":
        raise one_row(sheet.file)
    if len(channels) != count:
        raise InputError(f"{sheet.file} has {len(channels)} channels, where {count} are needed.")
    clock = roles.clock_of(table, channels) if config.read_by == "values" else None
    gaps = by_headings.gaps_in(sheet, channels) & ~changes if config.read_by == "headings" else np.zeros_like(changes)
    unit = (1.0 if clock.kind == "time" else unit_in(clock.name)) if clock else None
    if clock:
        for rows in _between(changes):
            clock.values[rows] = unwrapped(clock.values[rows])
            gaps[rows.start : rows.stop - 1] = gaps_in(clock.values[rows], unit)
    stretches = list(_between(changes | gaps))
    runs = [
        Run(
            rows,
            _marks(sheet, rows.start, number if stretches[1:2] else None),
            pace_of(clock.values[rows], unit, is_called_time(clock.name)) if clock else None,
        )
        for number, rows in enumerate(stretches)
    ]
    times = (own for own in sheet.columns if says_time(own.name) and own not in channels and not own.mark)
    unread = np.isnan(clock.values).any() if clock else any(own.kind == "text" for own in times)
    return Log(values, runs, int(gaps.sum()), sheet.passed, bool(unread))


def _between(ends: np.ndarray) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(ends) + 1]))


def _readings(column: Column, file: Path) -> np.ndarray:
    if not column.fault:
        return column.values
    line, cell = column.fault
    found = f"{cell[:40]!r}, which is no reading" if cell else "a gap"
    raise DamagedFileError(
        f"{file}, line {line}: the column {column.name} has {found}. Fill it in, or name the channels to read in "
        "data.columns."
    )


def _marks(sheet: Sheet, row: int, number: int | None) -> tuple[str | None, ...]:
    """Without a column for the recording, each of several stretches is one."""
    said = {own.mark: own.words[own.values[row]] for own in sheet.columns if own.mark}
    if (split := said.get("split")) is not None and split.lower() not in PARTS:
        where = f"{sheet.file}, line {sheet.lines[row]}"
        raise InputError(f"{where}: the split is {split[:80]!r}, but it must be train, val or test.")
    recording = said.get("recording") or (None if number is None else str(number))
    return said.get("label"), said.get("owner") or None, split and PARTS[split.lower()], recording, said.get("fold")
