"""Which key and authority each device last used. A server notes them in an overlap, to tell when it may end."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from fedspike.common.formats.files import write_atomically

IN_USE_FILE = "in-use.json"


class InUse(BaseModel):
    version: Literal[1] = 1
    keys: dict[int, str] = {}  # by client
    authorities: dict[int, str | None] = {}  # None for a node that does not say

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Without the file, no device is known to have moved on."""
        try:
            return cls.model_validate_json((folder / IN_USE_FILE).read_bytes())
        except (OSError, ValueError):
            return cls()

    def note(self, folder: Path, client: int, key: str, authority: str | None) -> None:
        if (self.keys.get(client), self.authorities.get(client)) != (key, authority):
            self.keys[client], self.authorities[client] = key, authority
            with suppress(OSError):  # a folder that is read-only stops no run
                write_atomically(folder / IN_USE_FILE, self.model_dump_json(indent=2).encode())
