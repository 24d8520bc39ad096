"""Scoring a saved model: on the test set of its run, or on other data."""

import math
from pathlib import Path

from fedspike.common.config.loading import read_overrides
from fedspike.common.config.schema import DataConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.data.sources import load_test_set
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Note, Observer
from fedspike.common.metrics import evaluate
from fedspike.common.model_file import CHECKPOINT_FILE, MODEL_FILE, SavedModel, read_model
from fedspike.common.snn.engines import choose_device
from fedspike.server.starting import load_run_data
from fedspike.server.state import ServerState, read_checkpoint


def score_saved_model(path: Path, data: str | None, observe: Observer) -> dict[str, float]:
    model = read_model(path)
    run = _run_of(path, model)
    if data is not None:
        source = read_overrides([f"data.source={data}"])["data.source"]
        if not isinstance(source, str):
            raise InputError("--data must name an image folder, an .npz file or a known dataset.")
        samples = load_test_set(
            DataConfig(source=source, root=run.config.data.root if run else None), model.spec, observe
        )
    elif run:
        samples = _test_set_of(run, observe)
    elif model.dataset:
        samples = load_test_set(DataConfig(source=model.dataset), model.spec, observe)
    else:
        raise InputError(f"{path} does not say which data it was trained on. Name a test set with --data.")
    if run and path.is_dir() and run.round < run.config.federation.rounds:
        observe(Note(f"This run is unfinished: scoring round {run.round} of {run.config.federation.rounds}."))
    network = model.network(run.config.model.engine if run else "auto").to(choose_device("auto"))
    scores = evaluate(network, samples)
    if not all(map(math.isfinite, scores.values())):
        raise RunError(f"The predictions of {path} are not finite.")
    return scores | {"samples": len(samples)}


def _run_of(path: Path, model: SavedModel) -> ServerState | None:
    """The run that a folder holds, or whose own file this is."""
    if not path.is_dir() and path.name not in (MODEL_FILE, CHECKPOINT_FILE):
        return None
    try:
        run = read_checkpoint((path if path.is_dir() else path.parent) / CHECKPOINT_FILE)
    except InputError:
        return None
    return run if run.spec == model.spec else None


def _test_set_of(run: ServerState, observe: Observer) -> Samples:
    if run.config.data.source is None:
        raise InputError("This run's server had no test set. Name one with --data.")
    dataset = load_run_data(run.config, run.served, observe)
    if dataset.fingerprint() != run.fingerprint:
        raise InputError(
            f"The data at {run.config.data.source} has changed since this run began. "
            "To score the model on it all the same, name it with --data."
        )
    return dataset.test
