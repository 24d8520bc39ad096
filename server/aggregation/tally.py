"""Who answered in a round, whose reply was dropped and why, and whether that is enough."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fedspike.common.errors import DivergedError, RejectedError, RoundError, some
from fedspike.common.events import Note, Observer
from fedspike.common.wire.update import Update
from fedspike.server.aggregation.checks import MAX_SAMPLES

DIVERGED_AT = 1000  # times the cross-entropy of a blind guess


@dataclass(frozen=True)
class Terms:
    """What a round asks of its clients. The defaults are a simulation's, whose clients are our own."""

    quorum: int = 1
    max_samples: int = MAX_SAMPLES
    seconds: float | None = None  # the deadline
    attempts: int = 1
    hold_out: str = ""  # data.hold_out, if clients keep some data back to evaluate on
    name: Callable[[int], str] = "client {}".format
    on_drop: Callable[[int, str], None] = lambda client, why: None
    times: Callable[[], dict[str, Any]] = dict  # for the record of a round that has counted

    @property
    def told(self) -> dict[str, Any]:
        """To a client, with each request."""
        return {"hold-out": self.hold_out} | ({"seconds": self.seconds} if self.seconds else {})


@dataclass
class Tally:
    round: int
    absent: list[int]  # drawn, but made to drop out by faults.dropout
    terms: Terms
    observe: Observer
    unheard: dict[int, str] = field(default_factory=dict)  # whom the schedule did not wait for, and why
    accepted: list[Update] = field(default_factory=list)  # without their tensors
    dropped: dict[int, RejectedError] = field(default_factory=dict)
    upload_bytes: int = 0

    def passing(self, replies: Iterable[Update], checked: Callable[[Update], Update]) -> Iterator[Update]:
        """The updates that pass the check, one at a time. Once they are through, both lists are by client."""
        for reply in replies:
            self.upload_bytes += reply.nbytes
            try:
                if reply.problem is not None:
                    raise RejectedError(reply.problem)
                update = self._capped(checked(reply))
            except RejectedError as problem:
                self.dropped[reply.client] = problem.with_traceback(None)  # which would hold the tensors
                self.terms.on_drop(reply.client, str(problem))
                continue
            self.accepted.append(update.bare())
            yield update
        self.accepted.sort(key=lambda update: update.client)
        self.dropped = dict(sorted(self.dropped.items()))

    def require_quorum(self) -> None:
        count, quorum = len(self.accepted), self.terms.quorum
        only_dropouts = self.absent and not self.dropped
        if count >= quorum - len(self.absent) and (count or only_dropouts):
            return
        reasons = some((f"{self.terms.name(client)}: {why}" for client, why in self.dropped.items()), 3)
        if not count and self.dropped and not any(why.finite for why in self.dropped.values()):
            raise DivergedError.in_round(self.round, f"no update is finite ({reasons})")
        usable = f"{count} of the {quorum} usable updates that network.quorum asks for" if count else "no usable update"
        raise RoundError(f"Round {self.round} has {usable} ({reasons or 'no client answered'}).")

    def require_learning(self, classes: int) -> None:
        """By the median, so that one client's claim cannot stop a run."""
        typical = statistics.median_low([update.metrics.get("cross_entropy", 0) for update in self.accepted] or [0])
        if typical > DIVERGED_AT * math.log(classes):
            raise DivergedError.in_round(self.round, f"the clients' cross-entropy is {typical:.3g}")

    def name_the_dropped(self) -> None:
        for client, why in self.dropped.items():
            self.observe(Note(f"Round {self.round}: dropped the update of {self.terms.name(client)}: {why}."))

    def facts(self) -> dict[str, Any]:
        reasons = self.dropped | self.unheard | dict.fromkeys(self.absent, "it dropped out (faults.dropout)")
        return {
            "round": self.round,
            "clients": [update.client for update in self.accepted],
            "client_samples": [update.samples for update in self.accepted],
            "dropped": [{"client": client, "reason": str(reasons[client])} for client in sorted(reasons)],
            "samples": sum(update.samples for update in self.accepted),
            "upload_bytes": self.upload_bytes,
            **self.terms.times(),
        }

    def _capped(self, update: Update) -> Update:
        most = self.terms.max_samples
        if update.samples > most:
            claim = f"Round {self.round}: {self.terms.name(update.client)} claims {update.samples:,} samples"
            self.observe(Note(f"{claim}, and counts as {most:,} (network.max_samples)."))
        return replace(update, samples=min(update.samples, most))
