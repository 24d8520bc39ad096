"""What a slow device leaves out to keep up: some of its samples, or the last time steps of the model."""

from dataclasses import replace

import numpy as np

from fedspike.common.formats.model_file import SavedModel
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Task, Update
from fedspike.server.state import ServerState

LEAST_SHARE = 0.1


class Fit:
    """Everyone does the full work."""

    def begin(self) -> None:
        """A round begins."""

    def nearest(self, share: float) -> float:
        """The share of the work that can be asked for."""
        return 1.0

    def order(self, task: Task, model: ModelState, share: float) -> tuple[Task, ModelState]:
        return task, model

    def expected(self, model: ModelState, share: float) -> ModelState:
        """The tensors that such a client answers with."""
        return model

    def whole(self, update: Update, model: ModelState, share: float) -> Update:
        """With the model's own shapes."""
        return update

    def mean(self, mean: ModelState, model: ModelState) -> ModelState:
        """From the weighted mean of the whole updates."""
        return mean


class FewerSamples(Fit):
    def nearest(self, share: float) -> float:
        return max(LEAST_SHARE, round(share, 2))

    def order(self, task: Task, model: ModelState, share: float) -> tuple[Task, ModelState]:
        return task.model_copy(update={"share": share}), model


class FewerBatches(Fit):
    """For train.steps."""

    def __init__(self, batches: int) -> None:
        self._batches = batches

    def nearest(self, share: float) -> float:
        return max(1, round(share * self._batches)) / self._batches

    def order(self, task: Task, model: ModelState, share: float) -> tuple[Task, ModelState]:
        train = task.train.model_copy(update={"steps": round(share * self._batches)})
        return task.model_copy(update={"train": train}), model


class FewerSteps(Fit):
    """Each step's row of a norm is averaged over those who trained it. A row that nobody trained stays as it is."""

    def __init__(self, state: ServerState) -> None:
        self._saved, self._steps = SavedModel(state.spec, state.model), state.spec.architecture.steps
        self._saved.shortened(1)  # refuses a model that cannot be cut
        self._short: dict[int, SavedModel] = {}
        self.begin()

    def begin(self) -> None:
        self._samples, self._missing = 0, dict[str, np.ndarray]()

    def nearest(self, share: float) -> float:
        return max(1, round(share * self._steps)) / self._steps

    def order(self, task: Task, model: ModelState, share: float) -> tuple[Task, ModelState]:
        if share == 1:
            return task, model
        spec = task.spec.model_copy(update={"architecture": self._shortened(share).spec.architecture})
        return task.model_copy(update={"spec": spec}), self.expected(model, share)

    def expected(self, model: ModelState, share: float) -> ModelState:
        like = self._shortened(share).state.arrays
        return model.like({name: own[: len(like[name])] if own.ndim else own for name, own in model.arrays.items()})

    def whole(self, update: Update, model: ModelState, share: float) -> Update:
        self._samples += update.samples
        return replace(
            update,
            delta=self._padded(update.delta, {name: 0 * own for name, own in model.weights.items()}, update.samples),
            statistics=self._padded(update.statistics, model.statistics, update.samples),
        )

    def mean(self, mean: ModelState, model: ModelState) -> ModelState:
        arrays = mean.arrays
        for name, missing in self._missing.items():
            share = (1 - missing / self._samples).reshape(-1, *[1] * (arrays[name].ndim - 1))
            rest = model.statistics.get(name, 0)
            arrays[name] = rest + (arrays[name] - rest) * np.divide(1, share, out=0 * share, where=share > 0)
        return mean.like(arrays)

    def _padded(self, found: Arrays, rest: Arrays, samples: int) -> Arrays:
        short = {name: own for name, own in found.items() if own.shape != rest[name].shape}
        for name, own in short.items():
            self._missing.setdefault(name, np.zeros(len(rest[name])))[len(own) :] += samples
        return found | {name: np.concatenate([own, rest[name][len(own) :]]) for name, own in short.items()}

    def _shortened(self, share: float) -> SavedModel:
        if (steps := round(share * self._steps)) not in self._short:
            self._short[steps] = self._saved.shortened(steps)
        return self._short[steps]


def fit_of(state: ServerState) -> Fit:
    way, batches = state.config.fleet.fit, state.config.train.steps
    if way == "epochs":
        return FewerBatches(batches) if batches else FewerSamples()
    return FewerSteps(state) if way == "timesteps" else Fit()
