"""What the rest of fedspike may ask of a kind of input. The answers here suit a signal of [steps, channels]."""

from __future__ import annotations

import importlib
from collections.abc import Set
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from fedspike.common.config.schema import DataConfig, TrainConfig
    from fedspike.common.data.disk import Values
    from fedspike.common.data.kinds.reader import Reader
    from fedspike.common.snn.spec import ModelSpec, Signal


class Kind(str):
    """It stands for its name too."""

    one, many = "recording", "recordings"  # what a file is called, and what its samples are
    suffixes: Set[str]
    formats: str  # to which other files should be converted
    acting: str  # keys of the config. One that some kind names is refused on the kinds that do not
    stored: Set[str] = frozenset()  # the keys of `data` that a model keeps in its `Signal`
    axes: tuple[int, ...] = (2,)  # how many a sample may have
    dtype: type = np.float32
    scale: Literal["each", "shared"] | None = None  # of the channels, if the network takes a mean and a deviation out
    is_spikes = False  # the values count events

    @property
    def reader(self) -> type[Reader]:
        return importlib.import_module(f"{type(self).__module__}.reader").READER

    def names_a_sample(self, name: str) -> bool:
        return PurePath(name).suffix.lower() in self.suffixes

    def settings_of(self, spec: ModelSpec, config: DataConfig) -> dict[str, Any]:
        """The keys of `data` with which files are read for this model."""
        return spec.signal.model_dump(include=set(self.stored), exclude_none=True) if spec.signal else {}

    def preprocessing(self, spec: ModelSpec) -> dict[str, Any]:
        """What another program must know to make a sample."""
        return {key: getattr(spec.signal, key) for key in sorted(self.stored)}

    def augmented(
        self, batch: np.ndarray, train: TrainConfig, signal: Signal | None, rng: np.random.Generator
    ) -> np.ndarray:
        return batch

    def doubts(self, samples: Values, signal: Signal | None, origin: object) -> list[str]:
        """Sentences, if these samples do not look like a model's training data."""
        return []

    def pictures(self, samples: np.ndarray) -> np.ndarray:
        """uint8 [N, C, H, W]: channels against time."""
        shown = (samples - samples.mean((0, 1))).transpose(0, 2, 1)[:, None, ::-1]
        shown = shown / (shown.std((0, 1, 3), keepdims=True) + 1e-30) if samples.shape[2] < 16 else shown
        shown = shown.repeat(max(1, shown.shape[3] // (2 * shown.shape[2])), 2)
        return shades(shown, *np.quantile(shown, [0.01, 0.995]))


def shades(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return (255 * ((values - black) / (white - black or 1)).clip(0, 1)).astype(np.uint8)
