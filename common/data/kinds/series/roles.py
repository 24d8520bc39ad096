"""Which columns of a table are channels, and which is its clock. The values decide, and headings settle the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedspike.common.data.kinds.series.breaks import is_id
from fedspike.common.data.kinds.series.clock import epoch_unit, usual_step
from fedspike.common.data.tables.columns import bare, listed, no_headings
from fedspike.common.data.tables.headings import COUNTERS, is_called_time, says_time, unit_in
from fedspike.common.data.tables.sheet import Column, Sheet
from fedspike.common.errors import InputError

LOOKED_AT = 2**18  # rows
SPAN = 8  # rows, over which a clock's jitter evens out


class Trend(NamedTuple):
    rises: int
    swings: bool
    unevenness: float  # of its rises, as a share of the usual one; infinite unless most rows rise


class Table(NamedTuple):
    sheet: Sheet
    changes: np.ndarray  # between each row and the next, whether a stretch ends

    def called(self, name: str) -> list[Column]:
        return [own for own in self.sheet.columns if own.name == name]

    def starts_with(self, column: Column) -> bool:
        return column is next((own for own in self.sheet.columns if not (own.mark or is_id(own))), None)

    def trend(self, column: Column) -> Trend:
        """A clock may start again or jitter, and a counter wraps around. None of that is a swing, as an angle's is."""
        steps, start = np.diff(column.values)[~self.changes], column.values[:LOOKED_AT]
        rises, falls, spans = int((steps > 0).sum()), steps < 0, start[SPAN:] - start[:-SPAN]
        is_named, unevenness = column.kind == "time" or _is_named(column.name), _unevenness(steps)
        leads, is_whole = self.starts_with(column), not (start % 1).any()
        is_even = unevenness <= (0.25 if leads or is_whole else 0.01)
        restarts = (is_named or is_even) and (4 if says_time(column.name) else 8) * falls.sum() <= rises
        restarts = restarts and 4 * (falls[1:] & falls[:-1]).sum() <= falls.sum()
        may_jitter = len(spans) > SPAN and (is_named or epoch_unit(start[0]) or (leads and is_whole))
        jitters = may_jitter and np.mean(spans > 0) > 0.95
        unevenness = min(unevenness, _unevenness(spans)) if 2 * rises > len(steps) else np.inf
        return Trend(rises, bool(falls.any() and not (restarts or jitters)), unevenness)


def _unevenness(steps: np.ndarray) -> float:
    if 2 * len(rises := steps[steps > 0]) <= len(steps):
        return np.inf
    return float(np.median(np.abs(rises[:LOOKED_AT] / usual_step(rises) - 1)))


def _is_named(heading: str) -> bool:
    """As a clock or a counter. T7 is an electrode."""
    return (
        (says_time(heading) and not bare(heading)[1:].isdecimal())
        or bare(heading) in COUNTERS
        or bool(unit_in(heading))
    )


def channels_of(tables: Sequence[Table]) -> tuple[list[Column], list[str]]:
    """Among the first table's columns, by how they behave in all. Also the names of those left out for their values."""
    first, channels, left_out = tables[0].sheet, [], []
    free = [own for own in first.columns if not (own.mark or is_id(own))]
    twins = {column: [(table, own) for table in tables for own in table.called(column.name)] for column in free}
    trends = {column: [table.trend(own) for table, own in twins[column]] for column in free if column.kind == "number"}
    swinging = [column for column in trends if any(own.swings for own in trends[column])]
    for column, alike in twins.items():
        seen = np.unique(np.concatenate([own.values[:LOOKED_AT] for _, own in alike]))
        if column.kind != "number":
            _check_text(column, first)
            left_out += [column.name] * (column.kind == "text" and not says_time(column.name))
        elif column in swinging:
            _check_swinging(column, tables[0])
            channels.append(column)
        elif _is_named(column.name) or np.isnan(seen).all():
            continue
        elif epoch_unit(column.values[0]) or (len(seen) > 2 and sum(own.rises for own in trends[column]) > 2):
            left_out.append(column.name)  # one of two values is a switch
        elif swinging and len(seen) > 1 and _is_code(alike, free.index(column) < free.index(swinging[0])):
            if not first.has_headings:
                raise no_headings(first.file)
            left_out.append(column.name)
        else:
            channels.append(column)
    if not channels:
        way = " One that only rises is a channel only if data.columns names it." if left_out else ""
        raise InputError(f"{first.file} has no column of readings. {listed([own.name for own in first.columns])}{way}")
    return channels, left_out


def _is_code(alike: Sequence[tuple[Table, Column]], leads: bool) -> bool:
    """A whole number for each stretch, which stands before the readings or numbers the labels or the folders."""
    pairs = set[tuple[object, float]]()
    for (sheet, changes), column in alike:
        if (column.values % 1).any() or np.diff(column.values)[~changes].any():
            return False
        label, starts = next((own for own in sheet.columns if own.mark == "label"), None), np.r_[True, changes]
        classes = label.values[starts] if label else [sheet.file.parent] * starts.sum()
        pairs.update(zip(classes, column.values[starts], strict=True))
    names, codes = map(set, zip(*pairs, strict=True))
    return leads or len(names) == len(codes) == len(pairs) >= max(codes) / 2


def _check_swinging(column: Column, table: Table) -> None:
    values, where = column.values[:LOOKED_AT], f"{table.sheet.file}: the column {column.name}"
    was_clock = is_called_time(column.name) and _unevenness(np.diff(np.sort(values))) <= 0.01
    runs_back = table.starts_with(column) and len(values) > SPAN and (np.diff(values) < 0).all()
    is_epoch = epoch_unit(values[0])
    if was_clock or (runs_back and _unevenness(-np.diff(values)) <= 0.1) or (is_epoch and says_time(column.name)):
        raise InputError(f"{where} has times out of order. Sort the rows, or name the channels in data.columns.")
    if is_epoch and 1000 * np.abs(values[1:]).max(initial=0) < values[0]:
        raise InputError(f"{where} starts with a time, and goes on with readings. Remove the lines above the readings.")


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
        has_unit = column.kind == "time" or unit_in(column.name) or epoch_unit(column.values[0])
        is_time = has_unit or says_time(column.name)
        is_even = trend.unevenness <= (0.25 if channels and place < columns.index(channels[0]) else 0.01)
        wraps = np.log2(max(column.values.max(), 2) + 1) % 1 == 0 and column.values.min() == 0
        if trend.rises and not trend.swings and (is_time or (is_even and not wraps)):
            ranks[column] = bool(is_time), np.median(np.diff(column.values[:100])) != 1, trend.rises
    return max(ranks, key=ranks.__getitem__, default=None)
