"""The model that a user means by a path: a file's, a run's latest, or that of one of a run's clients."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from torch import nn

from fedspike.common import plugins
from fedspike.common.errors import InputError, some
from fedspike.common.formats.memories import FOLDER, Memories
from fedspike.common.formats.model_file import CHECKPOINT_FILE, MODEL_FILE, SavedModel, latest_file, read_model_file
from fedspike.common.formats.personal_model import personal_model
from fedspike.common.plugins.client_side import LOCAL
from fedspike.common.snn.network import Network
from fedspike.common.snn.running.ensemble import Model, members_of, together
from fedspike.common.tensors import part
from fedspike.server.run.memories import latest_rounds
from fedspike.server.state import ServerState, read_checkpoint

Place = str | os.PathLike[str]


def open_models(
    given: object,
    engine: str = "auto",
    passes: int | None = None,
    seed: int | None = None,
    steps: int | None = None,
    client: int | None = None,
) -> Model:
    """One model, or the ensemble of several. One that is loaded already is taken as it is."""
    members: list[Network] = []
    for own in one_or_more(given):
        if isinstance(own, str | os.PathLike):
            members.append(whole_model(own, client).drawing(passes, seed).shortened(steps).network(engine))
        elif not isinstance(own, Model):
            raise InputError(f"A model must be a path or come from fedspike.load_model, unlike a {type(own).__name__}.")
        elif (passes, seed, steps, client) != (None,) * 4:
            raise InputError("This model is loaded already. Give passes, timesteps and client to fedspike.load_model.")
        elif own.training:
            raise InputError("The model is in training mode. Call its eval() first.")
        else:
            members += members_of(own)
    return together(members)


def one_or_more(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping | nn.Module) else [given]


def whole_model(path: Place, client: int | None = None) -> SavedModel:
    """The global model, or a client's. Refuses one with tensors that were never trained."""
    file, model = latest_file(path), global_model(path)
    if model.is_whole:
        if client is not None:
            raise InputError(f"{path} has one model for all its clients, who kept no tensors. Leave out --client.")
        return model
    run = run_of(file, model)
    if client is None or not run or run.served:
        untrained = f"The clients of {path} kept {some(sorted(model.local), 2)} to themselves"
        raise InputError(f"{untrained}, so its global model is partly untrained. {_way_to_a_whole_one(run)}")
    rounds = latest_rounds(run.history)
    if isinstance(client, bool) or client not in rounds:
        raise InputError(f"Client {client!r} has not trained in {path}, so it has no model. {_way_to_a_whole_one(run)}")
    memory = Memories(file.parent / FOLDER).read(int(client), rounds[client])
    return personal_model(replace(model, state=run.model), memory)


def global_model(path: Place) -> SavedModel:
    """Whole or not. A file from before 0.3.0 does not say which, so the run beside it is asked."""
    model, _, header = read_model_file(file := latest_file(path))
    if "local" in header or not (run := run_of(file, model)):
        return model
    return replace(model, local=_kept_local(run, file.parent))


def run_of(file: Path, model: SavedModel) -> ServerState | None:
    """The run whose own file this is, given its global model."""
    if file.name not in (MODEL_FILE, CHECKPOINT_FILE):
        return None
    try:
        run = read_checkpoint(file.parent / CHECKPOINT_FILE)
    except InputError:
        return None
    return run if run.spec == model.spec else None


def _kept_local(run: ServerState, folder: Path) -> frozenset[str]:
    """A method's plug-in is needed only where the folder leaves it open."""
    name = run.config.method.name
    if name in plugins.BUILT_IN["method"] or plugins.is_own("method", name):
        return run.local
    if run.served:
        return run.local if any("personal_accuracy" in record for record in run.history) else frozenset()
    memories = Memories(folder / FOLDER)
    for client, round in latest_rounds(run.history).items():
        if memories.path(client, round).exists():
            return frozenset(part(memories.read(client, round), LOCAL))
    return frozenset()


def _way_to_a_whole_one(run: ServerState | None) -> str:
    if not run:
        return f"Give a simulation's run folder and --client K, or a real device's own {MODEL_FILE}."
    if run.served:
        return f"Each device holds its own model: use the {MODEL_FILE} in the --out folder of its `fedspike join`."
    if not (clients := sorted(latest_rounds(run.history))):
        return "No client has trained yet. Go on with `fedspike resume`."
    return f"Choose a client's model with --client K (client=K in Python), for K in {some(map(str, clients), 10)}."
