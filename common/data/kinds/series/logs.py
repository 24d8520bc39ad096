"""A sensor's table as readings, in runs of rows without a break."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds.series import by_headings, roles
from fedspike.common.data.kinds.series.breaks import arrange, changes_in
from fedspike.common.data.kinds.series.clock import Pace, gaps_in, pace_of, unwrapped
from fedspike.common.data.kinds.series.order import check_order
from fedspike.common.data.kinds.series.roles import Table
from fedspike.common.data.tables.columns import part_called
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
    remarks: Mapping[str, int] = {}  # as a reader counts them


def read_table(file: Path, config: DataConfig) -> Table:
    sheet = read_sheet(file, config)
    if config.read_by == "headings":
        return Table(sheet, changes_in([own for own in sheet.columns if own.mark], len(sheet.lines)))
    return Table(sheet, arrange(sheet))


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
    if not channels:
        raise InputError(f"{sheet.file} has no channels, where {count} are needed.")
    for name, (line, cell) in ((own.name, own.fault) for own in channels if own.fault):
        found = f"{cell[:40]!r}, which is no reading" if cell else "a gap"
        raise DamagedFileError(
            f"{sheet.file}, line {line}: the column {name} has {found}. Fill it in, or name the channels to read in "
            "data.columns."
        )
    values = np.stack([own.values for own in channels], 1, dtype=np.float32)
    clock = roles.clock_of(table, channels) if config.read_by == "values" else None
    gaps = by_headings.gaps_in(sheet, channels) & ~changes if config.read_by == "headings" else np.zeros_like(changes)
    unit = (1.0 if clock.kind == "time" else unit_in(clock.name)) if clock else None
    if clock:
        for rows in _between(changes):
            clock.values[rows] = unwrapped(clock.values[rows])
            gaps[rows.start : rows.stop - 1] = gaps_in(clock.values[rows], unit)
    stretches = list(_between(changes | gaps))
    paces = [pace_of(clock.values[rows], unit, is_called_time(clock.name)) if clock else None for rows in stretches]
    runs = [Run(rows, _marks(sheet, rows, number), paces[number]) for number, rows in enumerate(stretches)]
    times = (own for own in sheet.columns if says_time(own.name) and own not in channels and not own.mark)
    unread = np.isnan(clock.values).any() if clock else any(own.kind == "text" for own in times)
    remarks = {
        "{} gaps in the time column break the recordings. No window crosses one.": int(gaps.sum()),
        "{} recordings have times that cannot be read, so a gap there is not seen.": int(unread),
        "Passed over {} lines that are comments, or stand above the readings.": sheet.passed,
    }
    return Log(values, runs, remarks)


def _between(ends: np.ndarray) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(ends) + 1]))


def _marks(sheet: Sheet, rows: slice, number: int) -> tuple[str | None, ...]:
    """Without a column for the recording, each of several stretches is one."""
    said = {own.mark: own.words[own.values[rows.start]] for own in sheet.columns if own.mark}
    part = part_called(said.get("split"), f"{sheet.file}, line {sheet.lines[rows.start]}")
    recording = said.get("recording") or (str(number) if rows != slice(0, len(sheet.lines)) else None)
    return said.get("label"), said.get("owner") or None, part, recording, said.get("fold")
