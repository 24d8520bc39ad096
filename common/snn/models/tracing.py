"""The records of a user's network, from a call of its `features` with a symbol in place of the input."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from fedspike.common.snn.layers.records import MeanOverSpace, Opaque, Record, Shape, Sum

STEPS, BATCH = object(), object()  # sizes that can be handed on, and not computed with


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands for spikes, [T, B, *sizes]. It can do what a record can say, and anything else raises."""

    records: list[Record]
    position: int  # of the record that gave it
    sizes: Shape

    def through(self, record: Record, *others: "Symbol") -> "Symbol":
        fed_by = tuple(len(self.records) - symbol.position for symbol in (self, *others))
        self.records.append(record := replace(record, fed_by=fed_by, takes=self.sizes))
        return Symbol(self.records, len(self.records) - 1, record.gives)

    def tensor(self) -> "Symbol":
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        return STEPS, BATCH, *self.sizes

    def size(self, axis: int) -> Any:
        return self.shape[axis]

    def reshape(self, *shape: Any) -> "Symbol":
        flat = self.flatten(2)
        return flat if shape in (flat.shape, (STEPS, BATCH, -1)) else NotImplemented

    view = reshape

    def __add__(self, other: "Symbol") -> "Symbol":
        return self.through(Sum(), other) if other.sizes == self.sizes else NotImplemented

    def flatten(self, start_dim: int, end_dim: int = -1) -> "Symbol":
        if (start_dim, end_dim) != (2, -1):
            raise NotImplementedError
        return replace(self, sizes=(math.prod(self.sizes),))

    def mean(self, dim: tuple[int, int]) -> "Symbol":
        if len(self.sizes) != 3 or {axis % 5 for axis in dim} != {3, 4}:
            raise NotImplementedError
        return self.through(MeanOverSpace())


def traced(features: Callable[[Any], Any], frame: Shape) -> list[Record]:
    found: list[Record] = []
    try:
        with torch.random.fork_rng(devices=[]):
            if features(Symbol(found, -1, frame)).position == len(found) - 1:
                return found
    except Exception:  # a user's code may do anything with a tensor
        pass
    return [Opaque(takes=frame)]
