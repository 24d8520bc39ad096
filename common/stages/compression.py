"""Updates as 8 or 4 bits a weight, and the model as 16.

Each block of a tensor has a scale, its largest magnitude over the top level. A value goes to the level above or below
it, with the chances that leave its mean unchanged. Then, in the order of the tensors' names, the payload is

    deflate( scales as float32 | levels, two to a byte for int4 | running statistics as they are )

It states no size. All follow from the receiver's own model, so no payload can make it allocate more.
"""

import zlib

import numpy as np

from fedspike.common.tensors import Arrays, ModelState

BLOCK = 256
TOP = {"int8": 127, "int4": 7}  # levels run from −TOP to TOP, and are stored from 0


@np.errstate(all="ignore")  # a value that is not finite spoils its block's scale, and the server drops the update
def encode(update: ModelState, name: str, rng: np.random.Generator) -> bytes:
    top, scales, levels = TOP[name], [], []
    for _, array in sorted(update.weights.items()):
        blocks = np.pad(array.ravel(), (0, -array.size % BLOCK)).reshape(-1, BLOCK)
        scale = np.abs(blocks).max(1, keepdims=True) / np.float32(top)
        exact = np.nan_to_num(blocks / scale, posinf=0, neginf=0)
        below = np.floor(exact)
        level = np.clip(below + (rng.random(blocks.shape, np.float32) < exact - below), -top, top)
        scales.append(scale.astype("<f4").tobytes())
        levels.append((level + top).astype(np.uint8).ravel()[: array.size])
    codes = np.concatenate(levels)
    if name == "int4":
        codes = np.pad(codes, (0, len(codes) % 2))
        codes = codes[::2] << 4 | codes[1::2]
    statistics = (array.astype(_little_endian(array)) for _, array in sorted(update.statistics.items()))
    packer = zlib.compressobj(strategy=zlib.Z_RLE)  # levels hardly repeat, but the small ones are far more common
    parts = b"".join(scales), codes.tobytes(), b"".join(array.tobytes() for array in statistics)
    return b"".join(packer.compress(part) + packer.flush(zlib.Z_BLOCK) for part in parts) + packer.flush()


@np.errstate(all="ignore")
def decode(payload: bytes, name: str, model: ModelState) -> ModelState:
    """Raises ValueError unless it is an update of exactly this model."""
    blocks = sum(-(-array.size // BLOCK) for array in model.weights.values())
    count = sum(array.size for array in model.weights.values())
    size = -(-count // 2) if name == "int4" else count
    statistics_bytes = sum(array.nbytes for array in model.statistics.values())
    content = _inflated(payload, 4 * blocks + size + statistics_bytes)
    scales, codes = np.frombuffer(content, "<f4", blocks), np.frombuffer(content, np.uint8, size, 4 * blocks)
    if name == "int4":
        codes = np.stack([codes >> 4, codes & 15], axis=1).ravel()
    if codes.max() > 2 * TOP[name]:
        raise ValueError(f"it has a level that {name} does not use")
    weights, statistics, at = {}, {}, 4 * blocks + size
    for key, array in sorted(model.weights.items()):
        own, scales = np.split(scales, [-(-array.size // BLOCK)])
        levels, codes = np.split(codes, [array.size])
        values = (levels.astype(np.float32) - TOP[name]) * own.repeat(BLOCK)[: array.size]
        weights[key] = values.reshape(array.shape)
    for key, array in sorted(model.statistics.items()):
        statistics[key] = np.frombuffer(content, _little_endian(array), array.size, at).reshape(array.shape)
        at += array.nbytes
    return ModelState(weights, statistics)


def _little_endian(array: np.ndarray) -> np.dtype:
    return array.dtype.newbyteorder("<")


def _inflated(payload: bytes, size: int) -> bytes:
    unpacker = zlib.decompressobj()
    try:
        content = unpacker.decompress(payload, size + 1)
    except zlib.error as error:
        raise ValueError(f"it is damaged: {error}") from None
    if len(content) != size or not unpacker.eof or unpacker.unused_data:
        raise ValueError(f"it does not unpack to the {size:,} bytes of this model")
    return content


def as_received(model: ModelState, download: str) -> ModelState:
    return model.like(widened(narrowed(model, download)))


def narrowed(model: ModelState, download: str) -> Arrays:
    """For sending. Running statistics, and a tensor with a value past float16's range, stay as they are."""
    if download == "float32":
        return model.arrays
    most = np.finfo(np.float16).max
    fitting = {name: array for name, array in model.weights.items() if np.abs(array).max() <= most}
    return model.arrays | {name: array.astype(np.float16) for name, array in fitting.items()}


def widened(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()}
