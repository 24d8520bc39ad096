"""Scoring a saved model or an ensemble: on the test set of its run or on other data, clean or under shift."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.checking import reading_config
from fedspike.common.config.loading import read_overrides
from fedspike.common.config.parsing import Settings
from fedspike.common.config.schema import DataConfig
from fedspike.common.data.corrupted import corruption_files, read_corrupted
from fedspike.common.data.dataset import Samples
from fedspike.common.data.partition import held_by
from fedspike.common.data.sources import load_test_set
from fedspike.common.errors import InputError, RunError, some
from fedspike.common.events import Note, Observer
from fedspike.common.formats.model_file import SavedModel, latest_file, read_model
from fedspike.common.scoring.corruptions import CORRUPTIONS, SEVERITIES
from fedspike.common.scoring.early_exit import check_threshold
from fedspike.common.scoring.metrics import evaluate_exiting
from fedspike.common.scoring.shift import OWN, Shifted, own_corruptions, under_shift
from fedspike.common.snn.engines import choose_device
from fedspike.common.snn.ensemble import Model, members_of, together
from fedspike.common.snn.streaming import check_steppable
from fedspike.server.regimes import budget
from fedspike.server.run.models import run_of, whole_model
from fedspike.server.run.opening import stored_data
from fedspike.server.state import ServerState


@dataclass(frozen=True)
class Choice:
    """What to score on."""

    data: str | None = None
    corruptions: Sequence[str] = ()  # names, or "all"
    severities: Sequence[int] = ()
    samples: int | None = None
    reading: Settings = field(default_factory=dict)  # how the files are read
    timesteps: int | None = None
    exit_above: float | None = None


def score_saved(
    paths: Sequence[Path], choice: Choice, passes: int | None, observe: Observer, client: int | None = None
) -> dict[str, Any]:
    """The first model names the data. On CIFAR-10-C, which has no clean images, the scores are the mean of all."""
    saved = [whole_model(path, client) for path in paths]
    of_all = saved[0] if client is None else read_model(paths[0])  # the run's data has the global model's classes
    run = run_of(latest_file(paths[0]), of_all)
    engine = run.config.model.engine if run else "auto"
    model = together([one.drawing(passes).shortened(choice.timesteps).network(engine) for one in saved])
    _check(choice, model)
    model.to(choose_device("auto"))
    source = None if choice.data is None else read_overrides([f"data.source={choice.data}"])["data.source"]
    if choice.data is not None and not isinstance(source, str):
        raise InputError("--data must name a folder, an .npz file or a known dataset.")
    if run and paths[0].is_dir() and run.round < run.config.federation.rounds:
        ended = "stopped at its privacy budget" if run.spending and not budget.charged(run) else "is unfinished"
        observe(Note(f"This run {ended}: scoring round {run.round} of {run.config.federation.rounds}."))
    severities = sorted(set(choice.severities or SEVERITIES))
    found: dict[str, Any]
    if source and (files := corruption_files(Path(source))):
        _check(replace(choice, corruptions=["all"]), model)
        chosen = {name: files[name] for name in _known(choice.corruptions, files)}
        sets = read_corrupted(chosen, severities, of_all.spec, choice.samples)
        sets = ((name, level, _of_own_classes(own, of_all, model)) for name, level, own in sets)
        shift = under_shift(model, _told(sets, observe), next(iter(files.values())).parent.name)
        found = shift["mean"] | {"samples": sum(row["samples"] for row in shift["results"]), "shift": shift}
    else:
        names = _known(choice.corruptions, CORRUPTIONS)
        if run and not source:
            samples = _test_set_of(run, client, choice.reading, observe)
        else:
            samples = _other_test_set(paths[0], of_all, run, source, choice.reading, observe)
        samples = _of_own_classes(samples, of_all, model).spread(choice.samples)
        found = evaluate_exiting(model, samples, choice.exit_above) | {"samples": len(samples)}
        if choice.corruptions or choice.severities:
            sets = own_corruptions(samples, names, severities)
            found["shift"] = under_shift(model, _told(sets, observe), OWN)
    if not math.isfinite(found["nll"]):
        raise RunError(f"The predictions of {paths[0]} are not finite.")
    passes = sum(member.spec.architecture.passes for member in members_of(model))
    return found | ({"passes": passes} if passes > 1 else {})


def _check(choice: Choice, model: Model) -> None:
    check_threshold(choice.exit_above)
    if choice.exit_above is not None:
        check_steppable(model)
    if (choice.corruptions or choice.severities) and model.spec.signal:
        raise InputError(f"The corruptions are those of images, and this model takes {model.spec.kind}.")
    if (choice.corruptions or choice.severities) and choice.exit_above is not None:
        raise InputError("--exit-above scores clean data. Leave it out, or the corruptions.")


def _known(asked: Sequence[str], known: Iterable[str]) -> list[str]:
    known = list(known)
    names = [name.strip() for words in asked for name in words.split(",") if name.strip()]
    if unknown := [name for name in names if name not in (*known, "all")]:
        raise InputError(f"--corrupt: there is no {unknown[0]!r}. It must be all, or any of: {', '.join(known)}.")
    return known if "all" in names or not names else list(dict.fromkeys(names))


def _told(sets: Iterable[Shifted], observe: Observer) -> Iterator[Shifted]:
    last = None
    for shifted in sets:
        if shifted[0] != last:
            observe(Note(f"Scoring under {(last := shifted[0])}."))
        yield shifted


def _other_test_set(
    path: Path, model: SavedModel, run: ServerState | None, source: str | None, reading: Settings, observe: Observer
) -> Samples:
    if source:
        data = DataConfig(source=source, root=run.config.data.root if run else None)
        return load_test_set(reading_config(data, reading), model.spec, observe)
    if not model.dataset:
        raise InputError(f"{path} does not say which data it was trained on. Name a test set with --data.")
    return load_test_set(reading_config(DataConfig(source=model.dataset), reading), model.spec, observe)


def _of_own_classes(samples: Samples, of_all: SavedModel, model: Model) -> Samples:
    """A client's readout may have only the classes that it holds. Samples of the others are left out."""
    names, own = of_all.spec.classes, model.spec.classes
    if names == own:
        return samples
    rows = np.array([own.index(name) if name in own else -1 for name in names])[samples.labels]
    found = replace(samples, labels=rows)[rows >= 0]
    if not found:
        raise InputError(f"The test set has none of this client's classes: {some(own, 10)}. Name another with --data.")
    return found


def _test_set_of(run: ServerState, client: int | None, reading: Settings, observe: Observer) -> Samples:
    """A client's is what it has held out, as for its personal accuracy."""
    if run.config.data.source is None:
        raise InputError("This run's server had no test set. Name one with --data.")
    config = run.config.model_copy(update={"data": reading_config(run.config.data, reading)})
    dataset = stored_data(run, config, observe)
    if dataset.fingerprint() != run.fingerprint:
        raise InputError(
            f"The data at {run.config.data.source} has changed since this run began. "
            "To score the model on it all the same, name it with --data."
        )
    if client is None:
        return dataset.test
    if not (held := dataset.train[run.owners == held_by(client)]):
        raise InputError(f"Client {client} has too little data to hold any out. Name a test set with --data.")
    observe(Note(f"Scoring on what client {client} has held out."))
    return held
