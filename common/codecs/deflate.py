"""Bytes that travel deflated. The receiver states their size, so no sender can make it allocate more."""

import zlib

import numpy as np


def deflated(*parts: bytes) -> np.ndarray:
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # values hardly repeat, but some bytes are far more common
    content = b"".join(packer.compress(part) + packer.flush(zlib.Z_BLOCK) for part in parts) + packer.flush()
    return np.frombuffer(content, np.uint8)


def inflated(payload: np.ndarray, size: int) -> bytes:
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(payload.tobytes(), size + 1)
    if len(content) != size or not unpacker.eof or unpacker.unused_data:
        raise ValueError(f"it does not unpack to the {size:,} bytes of this model")
    return content
