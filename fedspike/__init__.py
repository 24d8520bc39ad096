"""Federated learning of spiking neural networks. Importing this loads neither torch nor Ray."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

from fedspike.common.errors import InputError, RunError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path

    from torch import Tensor, nn

    from fedspike.common.config.schema import Config
    from fedspike.common.formats.model_file import Paths
    from fedspike.common.snn.recording import Activity
    from fedspike.server.run.results import Run

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "RunError",
    "__version__",
    "evaluate",
    "export",
    "load_config",
    "load_model",
    "load_run",
    "predict",
    "prepare",
    "record",
    "run",
    "step",
    "sweep",
]


def load_model(
    path: Paths,
    engine: str = "auto",
    *,
    passes: int | None = None,
    seed: int | None = None,
    timesteps: int | None = None,
    client: int | None = None,
) -> nn.Module:
    """Open a model file or a run folder as a module in eval mode, on the CPU; or a list of them as an ensemble.

    It maps images [B, C, H, W], scaled to [-1, 1], to logits [B, classes]. Its `classes` names the
    logits and its `image_shape` is (C, H, W). `engine` is "auto" or "reference" (plain PyTorch).
    `passes` averages so many with dropout on (MC-dropout), and `seed` gives other draws than the model's own.
    `timesteps` keeps only the first so many. A model of a signal takes [B, T, ...], in the signal's own units.
    Where clients keep tensors to themselves, as under FedPer and FedBN, `client` says whose model it is.
    """
    from fedspike.server.run.models import open_models

    return open_models(path, engine, passes, seed, timesteps, client)


def predict(
    model: nn.Module | Paths,
    images: Paths | Tensor,
    threshold: float = 0,
    *,
    exit_above: float | None = None,
    client: int | None = None,
) -> list[dict[str, Any]]:
    """As `fedspike predict --json`. `images` are files, folders, or a tensor as the model takes it.

    `model` is what `load_model` takes or returns.
    """
    from torch import nn

    from fedspike.common.scoring import prediction
    from fedspike.common.snn.ensemble import Model

    if isinstance(model, nn.Module) and client is not None:
        raise InputError("This model is loaded already. Give client to fedspike.load_model, or give predict the run.")
    opened = model if isinstance(model, nn.Module) else load_model(model, client=client)
    if not isinstance(opened, Model):
        raise InputError(f"predict takes a model from fedspike.load_model, but got a {type(opened).__name__}.")
    return list(prediction.predict(opened, images, threshold, exit_above=exit_above))


def prepare(model: nn.Module, file: str | PathLike[str]) -> Tensor:
    """An image or a raw recording as the model takes it, [B, ...]. A series gives one sample for each window."""
    from fedspike.common.scoring.inputs import prepared

    return prepared(model, file)


def step(model: nn.Module, x: Tensor, state: Sequence[Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Feed one time step of a signal, [B, ...], or the image again. Returns the logits and the next state.

    The logits are those of the steps so far, or of the latest `model.timesteps` once there are more.
    """
    from fedspike.common.snn import streaming

    return streaming.step(streaming.check_steppable(model), x, state)


def record(model: nn.Module, x: Tensor) -> dict[str, Activity]:
    """Each layer's `spikes` and `potentials`, [T, B, ...], for a batch as the model takes it."""
    from fedspike.common.snn import recording

    return recording.record(model, x)


def export(
    model: str | PathLike[str],
    out: str | PathLike[str],
    format: str | None = None,
    *,
    stream: bool = False,
    timesteps: int | None = None,
    passes: int | None = None,
    client: int | None = None,
) -> Path:
    """As `fedspike export`: write a run folder's model or a model file as "onnx" or "nir". Returns the file."""
    from fedspike.common.export import saving
    from fedspike.server.run.models import whole_model

    if not (isinstance(model, str | PathLike) and isinstance(out, str | PathLike)):
        raise InputError("export takes the path of one run folder or model file, and the path to write.")
    return saving.export(whole_model(model, client).drawing(passes).shortened(timesteps), out, format, stream)


def load_config(source: str | PathLike[str] | Mapping[str, Any] = "quickstart", *overrides: str) -> Config:
    """Read a preset, a YAML file or a dict like it, apply overrides such as "train.lr=0.05", and check the result."""
    from fedspike.common.config.loading import load_config

    return load_config(source, overrides)


def run(
    config: Config | str | PathLike[str] | Mapping[str, Any] = "quickstart",
    *overrides: str,
    out: str | PathLike[str] | None = None,
    inline: bool = False,
    workers: int | None = None,
    progress: bool = True,
    on_round: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """As `fedspike run`: train a simulated federation, and return what `load_run` would.

    `on_round` gets each line of `metrics.jsonl` once it is saved. An exception from it stops the run.
    """
    from fedspike.cli import from_python

    return from_python.run(config, overrides, out, inline, workers, progress, on_round)


def evaluate(
    model: str | PathLike[str] | Sequence[str | PathLike[str]],
    *settings: str,
    data: str | PathLike[str] | None = None,
    corrupt: str | Sequence[str] = (),
    severity: int | Sequence[int] = (),
    samples: int | None = None,
    passes: int | None = None,
    timesteps: int | None = None,
    exit_above: float | None = None,
    client: int | None = None,
) -> dict[str, Any]:
    """As `fedspike evaluate --json`. A list of models is an ensemble, and `settings` are those of `--set`."""
    from fedspike.cli import from_python

    return from_python.evaluate(
        model, settings, data, corrupt, severity, samples, passes, timesteps, exit_above, client
    )


def sweep(
    source: str | PathLike[str] | Mapping[str, Any],
    *overrides: str,
    base: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    inline: bool = False,
    progress: bool = True,
) -> list[tuple[dict[str, str], Run]]:
    """As `fedspike sweep`, for a name, a file or a dict like it. Returns each run, after its cell's labels."""
    from fedspike.cli import from_python

    return from_python.sweep(source, overrides, base, out, jobs, inline, progress)


def load_run(path: str | PathLike[str]) -> Run:
    """A run folder's `config`, `metrics` (a dict a round), `summary` (None until it ends) and `folder`."""
    from fedspike.server.run.results import load_run

    return load_run(path)
