"""The interface of a codec, which makes a client's Δ smaller for its way up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from fedspike.common import plugins
from fedspike.common.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from fedspike.common.config.schema import Config
    from fedspike.common.tensors import Arrays


@dataclass
class Sender:
    """A client in one round, as its codec sees it."""

    number: int
    round: int
    state: Arrays  # as its last accepted round left it
    rng: np.random.Generator


class Codec:
    Settings: ClassVar[Any] = plugins.Settings
    remembers: ClassVar[bool] = True  # whether `client.state` is kept between rounds
    ratio: ClassVar[float | None] = None  # how many times less it sends, for a simulated clock. Else it is measured

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def encode(self, delta: Arrays, client: Sender) -> Arrays:
        """On a client: the arrays that travel, and that upload_bytes counts."""
        raise NotImplementedError("a codec needs `encode`")

    def decode(self, payload: Arrays, like: Arrays) -> Arrays:
        """On the server: a Δ with the names and shapes of the global weights, `like`. An error drops the update."""
        raise NotImplementedError("a codec needs `decode`")


def checked_codec(kind: Any) -> type[Codec]:
    if not (isinstance(kind, type) and issubclass(kind, Codec)):
        raise InputError("@plugin.codec goes on a subclass of fedspike.plugin.Codec.")
    return kind


def codec_remembers(config: Config) -> bool:
    return bool(config.compression.name and plugins.find("codec", config.compression.name).remembers)
