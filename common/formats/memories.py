"""What clients remember between rounds: a file for each client, named after the round that left it.

A round adds its files beside the old ones, and the server's history says which of them count. So a round that is
dropped, played again or never saved changes nothing.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fedspike.common.errors import RunError
from fedspike.common.formats.files import sync_folder, write_atomically, writing
from fedspike.common.tensors import Arrays, checksum, pack

FOLDER = "clients"


@dataclass(frozen=True)
class Memories:
    folder: Path

    def path(self, client: int, round: int) -> Path:
        return self.folder / f"{client}-{round}.safetensors"

    def read(self, client: int, round: int) -> Arrays:
        """Round 0 is before a client's first, when it remembers nothing."""
        if not round:
            return {}
        path = self.path(client, round)
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
            if (file.metadata() or {}).get("sha256") == checksum(arrays):
                return arrays
        raise RunError(f"{path} is missing or damaged. It holds what client {client} remembers of round {round}.")

    def write(self, client: int, round: int, arrays: Arrays) -> None:
        with writing(f"to {self.folder}"):
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path(client, round), pack(arrays, {"sha256": checksum(arrays)}))
        sync_folder(self.folder)

    def keep_only(self, rounds: dict[int, int]) -> None:
        """Of each client, the file of this round."""
        wanted = {self.path(client, round) for client, round in rounds.items()}
        for path in set(self.folder.glob("*-*.safetensors")) - wanted:
            with suppress(OSError):
                path.unlink()
