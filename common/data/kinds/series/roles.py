"""Which columns of a table are channels, and which is its clock. The values decide, and headings settle the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedspike.common.data.kinds.series.breaks import is_id
from fedspike.common.data.kinds.series.clock import epoch_unit, usual_step
from fedspike.common.data.tables.columns import bare, listed, no_headings
from fedspike.common.data.tables.headings import COUNTERS, says_time, unit_in
from fedspike.common.data.tables.sheet import Column, Sheet
from fedspike.common.errors import InputError

LOOKED_AT = 2**18  # rows
FEWEST_RISES = 3


class Trend(NamedTuple):
    rises: int = 0
    swings: bool = False
    unevenness: float = np.inf  # of its rises, as a share of the usual one; infinite unless most rows rise


class Table(NamedTuple):
    sheet: Sheet
    changes: np.ndarray  # between each row and the next, whether a stretch ends

    def trend(self, column: Column) -> Trend:
        """A clock may start again now and then, and a counter wraps around. Neither is a swing."""
        steps = np.diff(column.values)[~self.changes]
        rises, falls = int((steps > 0).sum()), steps < 0
        unevenness, is_named = np.inf, column.kind == "time" or _is_named(column.name)
        if 2 * rises > len(steps):
            some = steps[steps > 0][:LOOKED_AT]
            unevenness = float(np.median(np.abs(some / usual_step(some) - 1)))
        restarts = (is_named or unevenness <= 0.25) and (4 if says_time(column.name) else 8) * falls.sum() <= rises
        restarts = restarts and 4 * (falls[1:] & falls[:-1]).sum() <= falls.sum()
        return Trend(rises, bool(falls.any() and not restarts), unevenness)


def _is_named(heading: str) -> bool:
    """As a clock or a counter. T7 is an electrode."""
    return (says_time(heading) and not bare(heading)[1:].isdecimal()) or bare(heading) in COUNTERS


def channels_of(tables: Sequence[Table]) -> tuple[list[Column], list[str]]:
    """Among the first table's columns, by how they behave in all. Also the names of those left out for their values."""
    first, channels, left_out = tables[0].sheet, [], []
    for column in first.columns:
        if column.mark or is_id(column):
            continue
        alike = [(table, own) for table in tables for own in table.sheet.columns if own.name == column.name]
        if column.kind != "number":
            _check_text(column, first)
            left_out += [column.name] * (column.kind == "text" and not says_time(column.name))
            continue
        trends, is_epoch = [table.trend(own) for table, own in alike], epoch_unit(column.values[0])
        if any(own.swings for own in trends):
            if is_epoch and says_time(column.name):
                raise InputError(
                    f"{first.file}: the times in the column {column.name} are out of order. Sort the rows."
                )
            channels.append(column)
        elif is_epoch or _is_named(column.name) or sum(own.rises for own in trends) >= FEWEST_RISES:
            left_out += [column.name] * (not _is_named(column.name))
        elif not all(np.isnan(own.values).all() for _, own in alike):
            channels.append(column)
    if not channels:
        way = " One that only rises is a channel only if data.columns names it." if left_out else ""
        raise InputError(f"{first.file} has no column of readings. {listed([own.name for own in first.columns])}{way}")
    return channels, left_out


def _check_text(column: Column, sheet: Sheet) -> None:
    if column.kind == "text" and not sheet.has_headings:
        raise no_headings(sheet.file)
    if column.kind == "text" and not says_time(column.name) and (column.values != column.values[0]).any():
        raise InputError(
            f"{sheet.file}: the column {column.name} holds words, which are no readings. Name it in data.label_column "
            "or data.owner_column, or name the channels to read in data.columns."
        )


def named(sheet: Sheet, wanted: Sequence[str]) -> list[Column]:
    chosen = []
    for name in wanted:
        found = [own for own in sheet.columns if own.name == name]
        if len(found := found or [own for own in sheet.columns if bare(own.name) == bare(name.lstrip("#"))]) != 1:
            has = "several columns" if found else "no column"
            raise InputError(f"{sheet.file} has {has} called {name}. {listed([own.name for own in sheet.columns])}")
        chosen += found
    return chosen


def by_position(table: Table, count: int) -> list[Column]:
    """Where the table or the model has no headings. While there are too many, those that rise most are left out."""
    filled = [own for own in table.sheet.columns if own.kind == "number" and not np.isnan(own.values).all()]
    trends = {own: table.trend(own) for own in filled} if len(filled) > count else {}
    rising = [own for own, trend in trends.items() if not trend.swings and (trend.rises or epoch_unit(own.values[0]))]
    spare = sorted(rising, key=lambda own: -trends[own].rises)[: len(filled) - count]
    return [own for own in filled if own not in spare]


def clock_of(table: Table, channels: Sequence[Column]) -> Column | None:
    """Other things rise too, such as a distance. So one that is not written as a time must rise evenly."""
    ranks, columns = {}, table.sheet.columns
    for place, column in enumerate(columns):
        if column in channels or column.kind == "text":
            continue
        trend = table.trend(column)
        is_time = (
            column.kind == "time" or says_time(column.name) or unit_in(column.name) or epoch_unit(column.values[0])
        )
        is_even = trend.unevenness <= (0.25 if place < columns.index(channels[0]) else 0.01)
        wraps = np.log2(max(column.values.max(), 2) + 1) % 1 == 0 and column.values.min() == 0
        if trend.rises and not trend.swings and (is_time or (is_even and not wraps)):
            ranks[column] = bool(is_time), np.median(np.diff(column.values[:100])) != 1, trend.rises
    return max(ranks, key=ranks.__getitem__, default=None)
