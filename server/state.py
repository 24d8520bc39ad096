"""The server's whole state: one value, replaced each round and stored in the checkpoint."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedspike.common.config.schema import Config
from fedspike.common.data.catalogue import CATALOGUE
from fedspike.common.data.partition import VALIDATION
from fedspike.common.errors import InputError
from fedspike.common.formats.model_file import SavedModel, read_model_file, write_model
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import Arrays, ModelState
from fedspike.server.run.journal import Bookmark, read_records

VELOCITY = "velocity."


class Spending(NamedTuple):
    multiplier: float  # of the privacy noise, fixed when the run starts
    releases: int  # rounds begun, finished or not


@dataclass(frozen=True)
class ServerState:
    config: Config
    spec: ModelSpec
    model: ModelState
    # Stored, not drawn again: NumPy may change its streams between releases. Empty where devices hold the data.
    owners: np.ndarray
    fingerprint: str  # of the data
    velocity: Arrays = field(default_factory=dict)  # server momentum; empty without it
    history: tuple[dict[str, Any], ...] = ()  # the lines of metrics.jsonl
    spending: Spending | None = None  # in a private run

    @property
    def round(self) -> int:
        """The last finished round."""
        return len(self.history)

    @property
    def served(self) -> bool:
        """Whether real devices hold the training data."""
        return not len(self.owners)

    @property
    def train_samples(self) -> int | None:
        if self.spending:
            return None
        if self.served:  # of the devices that have taken part
            pairs = (zip(record["clients"], record["client_samples"], strict=True) for record in self.history)
            return sum(dict(itertools.chain.from_iterable(pairs)).values())
        return int((self.owners != VALIDATION).sum())

    @property
    def shard_sizes(self) -> np.ndarray:
        return np.bincount(self.owners[self.owners != VALIDATION])

    @property
    def largest_batch(self) -> int:
        return min(self.config.train.batch_size, int(self.shard_sizes.max(initial=1)))

    @property
    def saved_model(self) -> SavedModel:
        source = self.config.data.source
        return SavedModel(self.spec, self.model, source if source in CATALOGUE else None)


def write_checkpoint(path: Path, state: ServerState, bookmark: Bookmark | None = None) -> None:
    """With a bookmark, the history lies in the journal beside it."""
    arrays = {VELOCITY + name: array for name, array in state.velocity.items()} | {"owners": state.owners}
    extra: dict[str, Any] = {
        "config": state.config.model_dump(),
        "fingerprint": state.fingerprint,
        "spending": state.spending,
    }
    if bookmark is None:  # a tensor of JSON bytes, because safetensors caps the size of its metadata
        arrays["history"] = np.frombuffer(json.dumps(state.history).encode(), np.uint8)
    else:
        extra["journal"] = bookmark._asdict()
    write_model(path, state.saved_model, arrays, **extra)


def read_checkpoint(path: Path) -> ServerState:
    model, arrays, header = read_model_file(path)
    try:
        config = Config.model_validate(header["config"])
        if "journal" in header:
            history = read_records(path.parent, Bookmark(**header["journal"]))
        else:
            history = tuple(json.loads(arrays["history"].tobytes()))
        return ServerState(
            config,
            model.spec,
            model.state,
            arrays["owners"],
            header["fingerprint"],
            {name.removeprefix(VELOCITY): array for name, array in arrays.items() if name.startswith(VELOCITY)},
            history,
            Spending(*header["spending"]) if config.privacy.epsilon else None,
        )
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is damaged, or from a newer fedspike. To start a new run from its model, set model.init to it."
        ) from None
