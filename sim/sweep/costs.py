"""What a sweep's runs need: memory, to run them side by side, and time, for a dry run."""

import functools
import math
import time
from typing import NamedTuple

from fedspike.common import machine
from fedspike.common.config.checking import load_plugins
from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config, DataConfig
from fedspike.common.data.catalogue import CATALOGUE
from fedspike.common.data.sources import load_dataset
from fedspike.common.events import Observer
from fedspike.common.scoring.corruptions import CORRUPTIONS, SEVERITIES
from fedspike.common.scoring.metrics import evaluate
from fedspike.common.snn.spec import ModelSpec, Signal, architecture_of
from fedspike.server.fleet.pace import samples_shown
from fedspike.sim.step_bench import prepare_step, seconds_of_steps, shape_and_classes
from fedspike.sim.sweep.inputs import Inputs, code_digest, digest, first_model_digest

START_SECONDS = 4  # the data and the report


class Data(NamedTuple):
    train: int
    test: int
    image_shape: tuple[int, ...]
    classes: tuple[str, ...]
    signal: Signal | None = None
    owners: int = 0
    inputs: Inputs = Inputs()


class Costs:
    def __init__(self, observe: Observer) -> None:
        self._observe = observe
        self._data = functools.cache(self._read)
        self._pace = functools.cache(self._time)

    def inputs(self, config: Config) -> Inputs:
        load_plugins(config)
        return self._data(config.data).inputs._replace(model=first_model_digest(config), code=code_digest(config))

    def memory(self, config: Config) -> int:
        """Of an inline run's process."""
        data, runtime = self._data(config.data), config.runtime
        architecture = architecture_of(config, data.image_shape[0] if data.signal else None)
        spec = ModelSpec(
            architecture=architecture, image_shape=data.image_shape, classes=data.classes, signal=data.signal
        )
        batch = min(config.train.batch_size, data.train)
        pixels = (data.train + data.test) * math.prod(data.image_shape) * (4 if data.signal else 1)
        return machine.training_bytes(spec, batch, config.model.wanted_engine, runtime.low_memory) + 2 * pixels

    def seconds(self, config: Config, rounds: int) -> float:
        """On one worker, from a few timed steps of each kind of model."""
        data, federation, every = self._data(config.data), config.federation, config.evaluation.every
        kept = {"data", "model", "method", "runtime", "plugins"}
        alike = Config(**config.model_dump(include=kept))
        step = {"train.batch_size": config.train.batch_size, "train.optimiser": config.train.optimiser}
        training, scoring = self._pace(with_settings(alike, step))
        held = config.data.validation * data.train
        clients = (config.partition.follow_owners and data.owners) or federation.clients
        each = samples_shown(config.train, math.ceil((data.train - held) / clients))
        samples = each * min(federation.per_round, clients) * (1 - config.faults.dropout)
        scored = data.test + (held or data.test) * (rounds // every if every else 0)
        scored += min(config.evaluation.shift_samples, data.test) * len(CORRUPTIONS) * len(SEVERITIES)
        return START_SECONDS + training * samples * rounds + scoring * scored

    def _read(self, config: DataConfig) -> Data:
        """Reads a user's data, so that a fault in it stops the sweep before it begins. Downloads nothing."""
        if entry := CATALOGUE.get(config.source or ""):
            return Data(*entry.sizes, *shape_and_classes(config, entry))
        data = load_dataset(config, self._observe)
        owners = [] if data.train.owners is None else data.train.owners.tolist()
        sizes, inputs = (len(data.train), len(data.test)), Inputs(data.fingerprint(), digest(owners))
        return Data(*sizes, data.image_shape, data.classes, data.signal, len(data.train.owner_names), inputs)

    @staticmethod
    def _time(config: Config) -> tuple[float, float]:
        """Seconds for one image, in training and in evaluation."""
        trainer, batch = prepare_step(config)
        step = sum(times := seconds_of_steps(trainer, batch)) / len(times)
        began = time.perf_counter()
        evaluate(trainer.learner.network.eval(), batch)
        return step / len(batch), (time.perf_counter() - began) / len(batch)
