"""Replies come in any order, and a sum's last bits depend on its order. So they wait on the disk, not in memory.

The file has no name, and its key never leaves this process: no client's update outlives its round.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from fedspike.common.formats.files import writing
from fedspike.common.tensors import pack, unpack
from fedspike.common.wire.update import PARTS, Update, largest_first

NONCE_BYTES = 12


def in_summing_order(updates: Iterable[Update], folder: Path) -> Iterator[Update]:
    """Takes them all in before it returns, and then reads them back one at a time."""
    cipher = ChaCha20Poly1305(ChaCha20Poly1305.generate_key())
    places: dict[tuple[int, str], tuple[int, int]] = {}  # of each client's parts: the start and the size

    def put(update: Update) -> Update:
        for part in PARTS:
            sealed = cipher.encrypt((start := file.tell()).to_bytes(NONCE_BYTES), pack(getattr(update, part)), None)
            places[update.client, part] = start, file.write(sealed)
        file.flush()
        return update.bare()

    def got(start: int, size: int) -> Any:
        file.seek(start)
        return unpack(cipher.decrypt(start.to_bytes(NONCE_BYTES), file.read(size), None))

    def read(bare: list[Update]) -> Iterator[Update]:
        with file:
            yield from (replace(own, **{part: got(*places[own.client, part]) for part in PARTS}) for own in bare)

    with writing(f"to {folder}"):
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  # closed once it is read, or dropped
        return read(sorted(map(put, updates), key=largest_first))
