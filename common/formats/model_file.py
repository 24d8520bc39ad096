"""Model files: safetensors, with all that is needed to rebuild the network as JSON in the metadata.

A checkpoint is a model file too. It adds tensors under "server." and more keys to the JSON.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from fedspike.common import plugins
from fedspike.common.config.checking import build_without_plugins
from fedspike.common.config.schema import LossConfig
from fedspike.common.data.kinds.image import SCALING
from fedspike.common.errors import InputError
from fedspike.common.formats.files import write_atomically
from fedspike.common.losses.bottleneck import Head
from fedspike.common.losses.learner import HEAD
from fedspike.common.snn.models.from_spec import is_foreign, make_network
from fedspike.common.snn.network import Network
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.snn.state import load_state, outline_of
from fedspike.common.tensors import Arrays, ModelState, checksum, mismatch, pack, part, prefixed

MODEL_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
FORMAT_VERSION = 1
METADATA_KEY = "fedspike"  # a single key: safetensors writes several in no fixed order
SERVER = "server."

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class MisfitError(ValueError):
    """Tensors are not those of the network that they are said to be."""


@dataclass(frozen=True)
class SavedModel:
    spec: ModelSpec
    state: ModelState
    dataset: str | None = None  # the known dataset that it was trained on; never a path
    local: frozenset[str] = frozenset()  # the tensors that only clients have trained, each its own copy

    @property
    def is_whole(self) -> bool:
        """Whether its answers mean anything."""
        return not self.local

    def network(self, engine: str = "auto") -> Network:
        network = make_network(self.spec, engine)
        load_state(network, self.state)
        return network.eval()

    def drawing(self, passes: int | None = None, seed: int | None = None) -> "SavedModel":
        """With another number of passes, or other draws, than it was saved with."""
        if seed is not None and not (isinstance(seed, int) and seed >= 0):
            raise InputError(f"seed is {seed!r}, but it must be a whole number from 0.")
        arch = self.spec.architecture
        if passes is not None:
            settings = {f"model.{key}": value for key, value in [*arch, ("passes", passes)]}
            arch = build_without_plugins(settings).model.architecture
        changed = {"architecture": arch, "seed": self.spec.seed if seed is None else seed}
        return replace(self, spec=self.spec.model_copy(update=changed))

    def shortened(self, steps: int | None) -> "SavedModel":
        """With its first steps alone. Of a signal, it then sees only the start."""
        if steps is None:
            return self
        arch = self.spec.architecture
        if not (isinstance(steps, int) and 1 <= steps <= arch.steps):
            raise InputError(f"timesteps is {steps!r}, but this model has from 1 to {arch.steps}.")
        if self.spec.signal and is_foreign(arch.name):
            raise InputError(f"The model {arch.name} is given each recording whole, so it cannot take fewer steps.")
        spec = self.spec.model_copy(update={"architecture": arch.model_copy(update={"timesteps": steps})})
        wanted = outline_of(make_network(spec)).arrays
        cut = {name: self.state.arrays.get(name) for name in wanted}
        arrays = {name: own[: len(wanted[name])] if own.ndim else own for name, own in cut.items() if own is not None}
        if problem := mismatch(arrays, wanted):
            raise InputError(f"The model {arch.name} cannot take fewer steps than it was trained with: {problem}.")
        return replace(self, spec=spec, state=self.state.like(self.state.arrays | arrays))


def write_model(path: Path, model: SavedModel, server: Arrays | None = None, **extra: Any) -> None:
    arrays = model.state.arrays | prefixed(SERVER, server or {})
    header = {
        "version": FORMAT_VERSION,
        "spec": model.spec.model_dump(),
        "input": None if model.spec.signal else SCALING,
        "dataset": model.dataset,
        "local": sorted(model.local),
        "sha256": checksum(arrays),
    }
    write_atomically(path, pack(arrays, {METADATA_KEY: json.dumps(header | extra)}))


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    return read_model_file(latest_file(path))[0]


def latest_file(path: str | os.PathLike[str]) -> Path:
    """A model file itself, or the one with the latest model of a run folder, finished or not."""
    path = Path(path).expanduser()
    if not os.path.isdir(path):
        return path
    present = [path / name for name in (CHECKPOINT_FILE, MODEL_FILE) if (path / name).exists()]
    if not present:
        raise InputError(f"{path} is not a run folder: it has no {MODEL_FILE} and no {CHECKPOINT_FILE}.")
    return present[0]


def read_model_file(path: Path) -> tuple[SavedModel, Arrays, dict[str, Any]]:
    """The model, the server's tensors and the whole header."""
    if not os.path.isfile(path):
        raise InputError(f"There is no model file or run folder at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise ValueError("it has no fedspike metadata")
            header = json.loads(file.metadata()[METADATA_KEY])
            arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
        version = header["version"]
        spec = ModelSpec.model_validate(header["spec"]) if version == FORMAT_VERSION else None
        local = frozenset(map(str, header.get("local", ())))
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a fedspike model, or is damaged ({str(error).splitlines()[0]}). "
            "A FedSNN checkpoint needs `fedspike import-fedsnn` first."
        ) from None
    if spec is None:
        raise InputError(
            f"{path} has format version {version}, and this fedspike reads {FORMAT_VERSION}. Upgrade fedspike."
        )

    intact = "sha256" not in header or header["sha256"] == checksum(arrays)
    of_model = {name: array for name, array in arrays.items() if not name.startswith(SERVER)}
    try:
        state = fitted(of_model, spec)
    except MisfitError as problem:
        raise InputError(f"{path} is damaged: {problem}.") from None
    if not intact:
        raise InputError(
            f"{path} is damaged: its tensors do not match its checksum. Put a good copy back. If you changed them on "
            "purpose, remove sha256 from the JSON in its metadata."
        )
    return SavedModel(spec, state, header.get("dataset"), local), part(arrays, SERVER), header


def fitted(arrays: Arrays, spec: ModelSpec) -> ModelState:
    """In the roles that the network gives them. Raises MisfitError unless they are its tensors.

    They may include a bottleneck head. A built-in network is made without memory, so a spec may claim any size.
    """
    with torch.device("cpu" if plugins.is_own("model", spec.architecture.name) else "meta"):
        network = make_network(spec)
        outline = outline_of(network)
        if heads := sum(name.startswith(HEAD) for name in arrays):
            head = Head(network, LossConfig(layers="all" if heads > 2 else "last"))
            outline = outline.like(outline.arrays | outline_of(head, HEAD).arrays)
    if problem := mismatch(arrays, outline.arrays):
        raise MisfitError(problem)
    return outline.like(arrays)
