"""Which rows of a table belong together: those of one label, owner, split, recording and fold, without a blank line."""

import numpy as np

from fedspike.common.data.kinds.series.clock import epoch_unit
from fedspike.common.data.names import words
from fedspike.common.data.tables.columns import bare
from fedspike.common.data.tables.headings import is_called_time, says_time
from fedspike.common.data.tables.sheet import Column, Sheet

TURN = 16  # rows; owners that change sooner take turns
NAMED_FOR = 24  # rows; an id that lasts as long names a recording, and not a row or a packet


def changes_in(columns: list[Column], rows: int) -> np.ndarray:
    """Between each row and the next."""
    changes = np.zeros(rows - 1, bool)
    for column in columns:
        changes |= column.values[1:] != column.values[:-1]
    return changes


def is_id(column: Column) -> bool:
    """A motor's current may be called Id too, but it is no whole number."""
    is_named = "id" in words(column.name) or bare(column.name) in ("", "unnamed:0")
    return is_named and not (column.values[:1000] % 1 > 0).any()


def arrange(sheet: Sheet) -> np.ndarray:
    """Puts the rows of each owner and recording together, the oldest first, and returns where a stretch ends."""
    rows = len(sheet.lines)
    ids = [own for own in sheet.columns if is_id(own) and changes_in([own], rows).sum() * NAMED_FOR < rows]
    keys = [own for own in sheet.columns if own.mark in ("owner", "recording")]
    clocks = [own for own in sheet.columns if own.kind == "time" or (own.kind == "number" and says_time(own.name))]
    turns = changes_in(keys, rows).sum()
    if turns * TURN > rows or (turns and any(_runs_on(own) for own in clocks)):
        _reorder(sheet, np.lexsort([_first_rows(own.values) for own in keys]))
    changes = changes_in([own for own in sheet.columns if own.mark] + ids, rows)
    if 2 * len(sheet.pauses) < rows:  # else every line is followed by a blank one
        captures = np.searchsorted(sheet.pauses, sheet.lines) if sheet.pauses else np.zeros(rows, bool)
        changes |= captures[1:] != captures[:-1]
    if any(_runs_back(own, changes) for own in clocks):
        _reorder(sheet, np.arange(rows)[::-1])
        return changes[::-1]
    return changes


def _runs_on(clock: Column) -> bool:
    """Then it would show a gap between two stretches that are put together."""
    steps = np.diff(clock.values)
    return bool(4 * (steps < 0).sum() < (steps > 0).sum() > len(steps) / 100)


def _runs_back(clock: Column, changes: np.ndarray) -> bool:
    """The newest row comes first. Whatever else only falls, such as the time that is left, is no sign of that."""
    later, earlier = clock.values[1:], clock.values[:-1]
    if not (clock.kind == "time" or epoch_unit(earlier[0]) or is_called_time(clock.name)):
        return False
    return not ((later > earlier) & ~changes).any() and 2 * ((later < earlier) & ~changes).sum() > max(8, len(changes))


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has its code."""
    starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
    _, first, places = np.unique(codes[starts], return_index=True, return_inverse=True)
    return np.repeat(first[places].astype(np.int32), np.diff(starts, append=len(codes)))


def _reorder(sheet: Sheet, order: np.ndarray) -> None:
    sheet.lines = sheet.lines[order]
    for column in sheet.columns:
        column.values = column.values[order]
