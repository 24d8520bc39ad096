"""What each client remembers between rounds. A simulation keeps it in the run folder, and a real device itself."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedspike.common.errors import InputError
from fedspike.common.formats.files import sync_folder
from fedspike.common.formats.memories import FOLDER, Memories
from fedspike.common.plugins.codec import codec_remembers
from fedspike.common.plugins.method import has_memory
from fedspike.common.wire.update import Parcel, Update
from fedspike.server.state import ServerState


class NoMemory:
    def follow(self, state: ServerState) -> None:
        """The history has gained a round."""

    def tidy(self) -> None:
        """That round has been saved."""

    def parcel(self, client: int) -> Parcel:
        return Parcel()

    def keep(self, round: int, update: Update) -> None:
        """The update was accepted."""


class OnDevices(NoMemory):
    """The server only says which round's memory counts."""

    def __init__(self, state: ServerState) -> None:
        self._run = state.run
        self._since = latest_rounds(state.history)

    def follow(self, state: ServerState) -> None:
        self._since |= latest_rounds(state.history[-1:])

    def parcel(self, client: int) -> Parcel:
        return Parcel(run=self._run, since=self._since.get(client, 0))


class InRunFolder(OnDevices):
    def __init__(self, state: ServerState, folder: Path) -> None:
        super().__init__(state)
        self._files = Memories(folder / FOLDER)
        for client, round in self._since.items() if state.round < state.config.federation.rounds else ():
            if not (path := self._files.path(client, round)).is_file():
                who = state.config.method.name if has_memory(state.config.method) else state.config.compression.name
                raise InputError(
                    f"{path} is missing, and {who} needs what client {client} remembers. "
                    f"Put it back, or start a new run from the model with model.init={folder}."
                )

    def tidy(self) -> None:
        sync_folder(self._files.folder.parent)  # or a power cut could bring back the checkpoint that needs them
        self._files.keep_only(self._since)

    def parcel(self, client: int) -> Parcel:
        return Parcel(memory=self._files.read(client, self._since.get(client, 0)))

    def keep(self, round: int, update: Update) -> None:
        self._files.write(update.client, round, update.memory)


def latest_rounds(history: Iterable[dict[str, Any]]) -> dict[int, int]:
    """For each client that has trained, the round whose memory counts: the one in which it was given its task."""
    return {
        client: record["round"] - late
        for record in history
        for client, late in zip(record["clients"], record.get("staleness") or itertools.repeat(0), strict=False)
    }


def memories_of(state: ServerState, folder: Path) -> NoMemory:
    if not (has_memory(state.config.method) or codec_remembers(state.config)):
        return NoMemory()
    return OnDevices(state) if state.served else InRunFolder(state, folder)
