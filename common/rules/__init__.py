"""Aggregation rules: from a round's updates to one."""

from typing import Any, Protocol

from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Update


class Rule(Protocol):
    """One is made for each round, from its `Round`."""

    def add(self, update: Update) -> None: ...

    def result(self) -> ModelState:
        """The round's Δ, and its statistics."""

    def facts(self) -> dict[str, Any]:
        """For the round's record."""
        return {}
