"""Refusing a table in which a row does not follow from the one above it, since its windows would mean nothing."""

from collections.abc import Sequence

import numpy as np

from fedspike.common.data.kinds.series.breaks import is_id
from fedspike.common.data.kinds.series.clock import pace_of
from fedspike.common.data.kinds.series.roles import Table, clock_of
from fedspike.common.data.tables.sheet import Column
from fedspike.common.errors import InputError

LOOKED_AT = 1000  # rows
WIDE = 16  # columns
FEW = 12  # sources that take turns; a longer cycle is a counter that wraps around


def check_order(table: Table, channels: Sequence[Column]) -> None:
    (sheet, changes), clock = table, clock_of(table, channels)
    times = clock.values[:LOOKED_AT] if clock else np.arange(2)
    is_fast = (pace := pace_of(times, None)) and pace.rate > 10
    if (len(changes) >= 8 and changes.mean() > 0.3) or (not is_fast and _runs_across(channels, changes)):
        raise InputError(
            f"{sheet.file} seems to hold a whole recording in each row, but a series has a row for each reading. "
            "Reshape it so, or save it as an .npz file with x_train of [recordings, steps, channels] and y_train. If "
            "each row is one reading, name the channels in data.columns."
        )
    most = LOOKED_AT if np.mean(np.diff(times) == 0) > 0.45 else FEW
    if column := next((own for own in sheet.columns if _takes_turns(own, most)), None):
        raise InputError(
            f"{sheet.file}: the rows take turns in the column {column.name}. If it says whose they are, name it in "
            "data.owner_column. If they are all one sensor's, name the channels to read in data.columns."
        )


def _takes_turns(column: Column, most: int) -> bool:
    values = column.values[:LOOKED_AT]
    if not 1 < (turn := len(sources := np.unique(values))) <= min(most, len(values) / 8) or (values % 1).any():
        return False
    rounds = np.sort(values[: len(values) // turn * turn].reshape(-1, turn))
    return bool((rounds == sources).all() or (is_id(column) and np.mean(np.diff(values) != 0) > 0.3))


def _runs_across(channels: Sequence[Column], changes: np.ndarray) -> bool:
    """Whether a value is like its neighbours in the row, and not like those above it."""
    if len(channels) < WIDE or len(changes) < 4:
        return False
    values = np.stack([own.values[:LOOKED_AT] for own in channels], 1)
    stretches = np.split(values, np.flatnonzero(changes[: len(values) - 1]) + 1)
    motion = np.concatenate([own - own.mean(0) for own in stretches])
    down = max(_likeness(motion, 1), abs(_likeness(motion, 2)))
    across = max(_likeness(values.T - values.mean(1), 1), *(_likeness(motion.T, lag) for lag in range(1, 7)))
    return down < 0.3 + len(values) ** -0.5 and across > down + 0.2


def _likeness(values: np.ndarray, lag: int) -> float:
    """The correlation of each row with the one so far below it."""
    return float((values[lag:] * values[:-lag]).mean() / (np.square(values).mean() or 1))
