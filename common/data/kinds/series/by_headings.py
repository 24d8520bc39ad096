"""How releases before 0.3 chose a table's columns and gaps. Their stored runs and models go on doing so."""

import numpy as np

from fedspike.common.data.kinds.series.clock import GAP, usual_step
from fedspike.common.data.tables.columns import bare
from fedspike.common.data.tables.headings import COUNTERS, says_time
from fedspike.common.data.tables.sheet import Column, Sheet


def channels_of(sheet: Sheet) -> list[Column]:
    free = [own for own in sheet.columns if not (own.mark or says_time(own.name) or bare(own.name) in COUNTERS)]
    return [own for own in free if sheet.has_headings or not np.isnan(own.values).all()]


def gaps_in(sheet: Sheet, channels: list[Column]) -> np.ndarray:
    clocks = [own for own in sheet.columns if says_time(own.name) and own not in channels]
    clock = min(clocks, key=lambda own: bare(own.name) == "date", default=None)
    steps = np.diff(clock.values if clock and clock.kind != "text" else np.zeros(len(sheet.lines)))
    return np.abs(steps) > GAP * usual_step(steps)
