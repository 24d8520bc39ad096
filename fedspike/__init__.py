"""Federated learning of spiking neural networks. Importing this loads neither torch nor Ray."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fedspike.common.errors import InputError, RunError

if TYPE_CHECKING:
    from os import PathLike

    from torch import Tensor, nn

    from fedspike.common.config.schema import Config
    from fedspike.common.model_file import Paths
    from fedspike.server.results import Run

__version__ = "0.1.0"
__all__ = ["InputError", "RunError", "__version__", "load_config", "load_model", "load_run", "predict", "run"]


def load_model(path: Paths, engine: str = "auto", *, passes: int | None = None, seed: int | None = None) -> nn.Module:
    """Open a model file or a run folder as a module in eval mode, on the CPU; or a list of them as an ensemble.

    It maps images [B, C, H, W], scaled to [-1, 1], to logits [B, classes]. Its `classes` names the
    logits and its `image_shape` is (C, H, W). `engine` is "auto" or "reference" (plain PyTorch).
    `passes` averages so many with dropout on (MC-dropout), and `seed` gives other draws than the model's own.
    """
    from fedspike.common.model_file import open_models

    return open_models(path, engine, passes, seed)


def predict(model: nn.Module | Paths, images: Paths | Tensor, threshold: float = 0) -> list[dict[str, Any]]:
    """As `fedspike predict --json`. `images` are files, folders, or a tensor as the model takes it.

    `model` is what `load_model` takes or returns.
    """
    from torch import nn

    from fedspike.common import prediction
    from fedspike.common.snn.ensemble import Model

    opened = model if isinstance(model, nn.Module) else load_model(model)
    if not isinstance(opened, Model):
        raise InputError(f"predict takes a model from fedspike.load_model, but got a {type(opened).__name__}.")
    return list(prediction.predict(opened, images, threshold))


def load_config(source: str | PathLike[str] = "quickstart", *overrides: str) -> Config:
    """Read a preset or a YAML file, apply overrides such as "train.lr=0.05", and check the result."""
    from fedspike.common.config.loading import load_config

    return load_config(source, overrides)


def run(
    config: Config | str | PathLike[str] = "quickstart",
    *overrides: str,
    out: str | PathLike[str] | None = None,
    inline: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Run:
    """As `fedspike run`: train a simulated federation, and return what `load_run` would."""
    from fedspike.cli.running import run_from_python

    return load_run(run_from_python(config, overrides, out, inline, workers, progress))


def load_run(path: str | PathLike[str]) -> Run:
    """A run folder's `config`, `metrics` (a dict a round), `summary` (None until it ends) and `folder`."""
    from fedspike.server.results import load_run

    return load_run(path)
