"""What a slow device leaves out to keep up: some of its samples, or the last time steps of the model."""

from fedspike.common.config.schema import Architecture
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.wire.requests import Task
from fedspike.server.state import ServerState

LEAST_SHARE = 0.1


class Fit:
    """Everyone does the full work."""

    def nearest(self, share: float) -> float:
        """The share of the work that can be asked for."""
        return 1.0

    def order(self, task: Task, share: float) -> Task:
        return task

    def architecture(self, whole: Architecture, share: float) -> Architecture:
        return whole


class FewerSamples(Fit):
    def nearest(self, share: float) -> float:
        return max(LEAST_SHARE, round(share, 2))

    def order(self, task: Task, share: float) -> Task:
        return task.model_copy(update={"share": share})


class FewerBatches(Fit):
    """For train.steps."""

    def __init__(self, batches: int) -> None:
        self._batches = batches

    def nearest(self, share: float) -> float:
        return max(1, round(share * self._batches)) / self._batches

    def order(self, task: Task, share: float) -> Task:
        train = task.train.model_copy(update={"steps": round(share * self._batches)})
        return task.model_copy(update={"train": train})


class FewerSteps(Fit):
    def __init__(self, state: ServerState) -> None:
        SavedModel(state.spec, state.model).shortened(1)  # refuses a model that cannot be cut
        self._steps = state.spec.architecture.steps

    def nearest(self, share: float) -> float:
        return max(1, round(share * self._steps)) / self._steps

    def architecture(self, whole: Architecture, share: float) -> Architecture:
        return whole.model_copy(update={"timesteps": round(share * self._steps)})


def fit_of(state: ServerState) -> Fit:
    way, batches = state.config.fleet.fit, state.config.train.steps
    if way == "epochs":
        return FewerBatches(batches) if batches else FewerSamples()
    return FewerSteps(state) if way == "timesteps" else Fit()
