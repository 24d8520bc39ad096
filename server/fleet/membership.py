"""Who is in: each device that joins is greeted, and then accepted or refused with the reason."""

from dataclasses import dataclass
from typing import Any

from flwr.app import Message

import fedspike
from fedspike.common.events import Note, Observer
from fedspike.common.wire.protocol import HELLO, PROTOCOL, REFUSED
from fedspike.server.credentials.roster import Entry
from fedspike.server.fleet.messaging import cause, to_node
from fedspike.server.flower.gate import Gate, Presence
from fedspike.server.flower.link_grid import LinkGrid


@dataclass
class Member:
    presence: Presence
    status: str = "joining"  # then online, training, evaluating, saving, late or refused
    waiting_on: str | None = None  # the id of the greeting or refusal that it has not answered
    late_since: float = 0.0
    fingerprint: str | None = None
    out_of_budget: bool = False  # then it is not drawn again, since the others would pay for each retry

    @property
    def name(self) -> str:
        return self.presence.entry.name


class Membership:
    def __init__(self, grid: LinkGrid, gate: Gate, greeting: dict[str, Any], silence: float, observe: Observer) -> None:
        self.grid, self.gate, self.observe = grid, gate, observe
        self.greeting, self.silence = greeting, silence
        self.members: dict[int, Member] = {}
        self.samples: dict[int, int] = {}  # as claimed, by every device accepted since the server started
        self.done: set[int] = set()  # they have the final model

    def update(self) -> None:
        while self.gate.notes:
            self.observe(Note(self.gate.notes.popleft()))
        present = self.gate.present(self.silence)
        for client, member in self.members.items():  # first, since a device may answer and leave at once
            if member.status == "late" and member.presence.polled > member.late_since:
                member.status = "online"
            for reply in self.grid.pull_messages([member.waiting_on] if member.waiting_on else []):
                member.waiting_on = None
                if member.status == "joining":
                    self._judge(client, reply)
        for client, member in list(self.members.items()):
            if present.get(client) is not member.presence:
                self._remove(client)
        for client, presence in present.items():
            if client not in self.members:
                self.members[client] = Member(presence)
                self._ask(self.members[client], HELLO, {"protocol": PROTOCOL, **self.greeting})

    def send(self, member: Member, message: Message) -> str:
        member.presence.uploaded = 0
        return self.grid.push_messages([message])[0]

    def with_status(self, status: str) -> dict[int, Member]:
        return {client: member for client, member in self.members.items() if member.status == status}

    def names(self) -> dict[int, str]:
        return {entry.client: entry.name for entry in self.gate.entries().values()}

    def statuses(self) -> dict[str, str]:
        """Every device that is not revoked, by name."""
        known = dict.fromkeys(self.samples, "gone")
        known |= {client: member.status for client, member in self.members.items()}
        known |= dict.fromkeys(self.done, "done")
        return {entry.name: known.get(entry.client, "not joined") for entry in self.allowed()}

    def allowed(self) -> list[Entry]:
        return [entry for entry in self.gate.entries().values() if not entry.revoked]

    def _remove(self, client: int) -> None:
        member = self.members.pop(client)
        if member.waiting_on:
            self.grid.forget(member.waiting_on)

    def _ask(self, member: Member, kind: str, config: dict[str, Any]) -> None:
        member.waiting_on = self.send(member, to_node(member.presence.node, kind, config))

    def _judge(self, client: int, reply: Message) -> None:
        member = self.members[client]
        about = {} if reply.has_error() else dict(reply.content.config_records.get("hello", {}))
        if problem := cause(reply.error.reason or "") if reply.has_error() else self._problem(about):
            member.status = "refused"
            self.observe(Note(f"Refused {member.name}: {problem}"))
            self._ask(member, REFUSED, {"reason": problem})
            return
        member.status, member.fingerprint = "online", str(about["fingerprint"])
        again = " again" if client in self.samples else ""
        self.samples[client] = int(about["samples"])  # type: ignore[arg-type]
        size = "" if "noise-by" in self.greeting else f", with {self.samples[client]:,} images"
        self.observe(Note(f"{member.name} joined{again}{size}."))

    def _problem(self, about: dict[str, Any]) -> str | None:
        if about.get("protocol") != (ours := self.greeting.get("protocol", PROTOCOL)):
            theirs = f"protocol {about.get('protocol')!s:.20} (fedspike {about.get('version')!s:.20})"
            return f"it speaks {theirs}, and the server {ours} (fedspike {fedspike.__version__}). Install the same."
        if "problem" in about:
            return " ".join(str(about["problem"]).split())[:500]
        if not isinstance(about.get("samples"), int) or about["samples"] < 1 or "fingerprint" not in about:
            return "it reports no training images."
        twins = [member.name for member in self.members.values() if member.fingerprint == about["fingerprint"]]
        return f"it holds the very same data as {twins[0]}. Give each device its own." if twins else None
