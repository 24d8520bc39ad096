"""Replies come in any order, and a sum's last bits depend on its order. So they wait on the disk, not in memory.

The file has no name, and its key never leaves this process: no client's update outlives its round.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fedspike.common.formats.files import writing
from fedspike.common.tensors import pack, unpack
from fedspike.common.wire.update import PARTS, Reply, Update, largest_first

NONCE_BYTES = 12


def in_summing_order(replies: Iterable[Reply], folder: Path) -> Iterator[Reply]:
    """Takes all the replies in before it returns, and then reads them back one at a time."""
    with writing(f"to {folder}"):
        spool = _Spool(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115  # closed once it is read, or dropped
        return spool.read([spool.put(reply) for reply in replies])


class _Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._cipher = file, ChaCha20Poly1305(ChaCha20Poly1305.generate_key())
        self._places: dict[tuple[int, str], tuple[int, int]] = {}  # of each client's parts: the start and the size

    def put(self, reply: Reply) -> Reply:
        """Returns it without its arrays."""
        if not isinstance(reply, Update):
            return reply
        for part in PARTS:
            start = self._file.tell()
            sealed = self._cipher.encrypt(start.to_bytes(NONCE_BYTES), pack(getattr(reply, part)), None)
            self._places[reply.client, part] = start, self._file.write(sealed)
        self._file.flush()
        return reply.bare()

    def read(self, bare: list[Reply]) -> Iterator[Reply]:
        with self._file:
            for reply in sorted(bare, key=largest_first):
                parts = {part: self._part(reply.client, part) for part in PARTS if isinstance(reply, Update)}
                yield replace(reply, **parts)

    def _part(self, client: int, part: str) -> Any:
        start, size = self._places[client, part]
        self._file.seek(start)
        return unpack(self._cipher.decrypt(start.to_bytes(NONCE_BYTES), self._file.read(size), None))
