"""Updates as 8 or 4 bits a weight.

Each block of a tensor has a scale, its largest magnitude over the top level. A value goes to the level above or below
it, with the chances that leave its mean unchanged. Then, in the order of the tensors' names, the payload is

    deflate( scales as float32 | levels, two to a byte for int4 )
"""

import numpy as np

from fedspike import plugin
from fedspike.common.codecs.deflate import deflated, inflated

BLOCK = 256


@plugin.codec("int8")
class Int8(plugin.Codec):
    remembers, ratio = False, 4
    top = 127  # levels run from −top to top, and are stored from 0

    @np.errstate(all="ignore")  # a value that is not finite spoils its block's scale, and the server drops the update
    def encode(self, delta: dict[str, np.ndarray], client: plugin.Sender) -> dict[str, np.ndarray]:
        top, scales, levels = self.top, [], []
        for array in delta.values():
            blocks = np.pad(array.ravel(), (0, -array.size % BLOCK)).reshape(-1, BLOCK)
            scale = np.abs(blocks).max(1, keepdims=True) / np.float32(top)
            exact = np.nan_to_num(blocks / scale, posinf=0, neginf=0)
            below = np.floor(exact)
            level = np.clip(below + (client.rng.random(blocks.shape, np.float32) < exact - below), -top, top)
            scales.append(scale.astype("<f4").tobytes())
            levels.append((level + top).astype(np.uint8).ravel()[: array.size])
        return {"deflated": deflated(b"".join(scales), self.packed(np.concatenate(levels)).tobytes())}

    def decode(self, payload: dict[str, np.ndarray], like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        blocks = sum(-(-array.size // BLOCK) for array in like.values())
        size = 4 * blocks + -(-4 * sum(array.size for array in like.values()) // self.ratio)
        content = inflated(payload["deflated"], size)
        scales = np.frombuffer(content, "<f4", blocks)
        codes = self.unpacked(np.frombuffer(content, np.uint8, offset=4 * blocks))
        if codes.max() > 2 * self.top:
            raise ValueError("it has a level that is not in use")
        delta = {}
        for name, array in like.items():
            own, scales = np.split(scales, [-(-array.size // BLOCK)])
            levels, codes = np.split(codes, [array.size])
            values = (levels.astype(np.float32) - self.top) * own.repeat(BLOCK)[: array.size]
            delta[name] = values.reshape(array.shape)
        return delta

    def packed(self, codes: np.ndarray) -> np.ndarray:
        return codes

    unpacked = packed


@plugin.codec("int4")
class Int4(Int8):
    ratio, top = 8, 7

    def packed(self, codes: np.ndarray) -> np.ndarray:
        codes = np.pad(codes, (0, len(codes) % 2))
        return codes[::2] << 4 | codes[1::2]

    def unpacked(self, codes: np.ndarray) -> np.ndarray:
        return np.stack([codes >> 4, codes & 15], axis=1).ravel()
