"""The model of round 0: drawn afresh, or taken from `model.init`."""

import torch

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.common.events import Note, Observer
from fedspike.common.formats.model_file import SavedModel, read_model
from fedspike.common.losses.learner import Learner
from fedspike.common.seeds import derive_seed
from fedspike.common.snn.initial import initialise
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.tensors import ModelState


def first_model(config: Config, spec: ModelSpec, observe: Observer) -> ModelState:
    learner = Learner(spec, config.loss)
    initialise(learner.network, config.model, torch.Generator().manual_seed(derive_seed(config.seed, "init")))
    fresh = learner.export()
    if config.model.init is None:
        return fresh
    saved = _read_init(config.model.init)
    _check_init(saved.spec, spec, f"model.init: {config.model.init}", observe)
    arrays = saved.state.arrays  # a bottleneck head is taken over where both sides have one
    return fresh.like({name: arrays.get(name, array) for name, array in fresh.arrays.items()})


def _read_init(path: str) -> SavedModel:
    try:
        return read_model(path)
    except InputError as error:
        raise InputError(f"model.init: {error}") from None


def scaled_as_init(spec: ModelSpec, path: str) -> ModelSpec:
    """Its weights fit the scaling that it was trained with."""
    saved = _read_init(path).spec
    if not (saved.signal and spec.signal and saved.image_shape == spec.image_shape):
        return spec
    scaling = {"mean": saved.signal.mean, "std": saved.signal.std}
    return spec.model_copy(update={"signal": spec.signal.model_copy(update=scaling)})


def _check_init(saved: ModelSpec, wanted: ModelSpec, origin: str, observe: Observer) -> None:
    if len(saved.classes) != len(wanted.classes):
        raise InputError(f"{origin} has {len(saved.classes)} classes, but the data has {len(wanted.classes)}.")
    if (saved.signal or wanted.signal) and (saved.kind, saved.image_shape) != (wanted.kind, wanted.image_shape):
        raise InputError(
            f"{origin} takes {saved.kind} of shape {saved.image_shape}, but the data is {wanted.kind} of shape "
            f"{wanted.image_shape}."
        )
    if saved.image_shape != wanted.image_shape:
        raise InputError(
            f"{origin} takes images of shape {saved.image_shape}, but the data's are {wanted.image_shape}. "
            f"Set data.channels={saved.image_shape[0]} data.image_size={saved.image_shape[1]}."
        )
    theirs, ours = saved.architecture.model_dump(), wanted.architecture.model_dump()
    differing = [key for key in ours if key not in ("surrogate_height", "prediction") and theirs[key] != ours[key]]
    settings = " ".join(f"model.{key}={str(theirs[key]).lower()}" for key in differing)
    if {"name", "width", "timesteps", "shift", "norm"}.intersection(differing):
        raise InputError(f"{origin} is another network than this config's. To start from it, add: {settings}")
    if differing:
        observe(Note(f"{origin} was trained with other settings than this run's: {settings}"))
    if saved.classes != wanted.classes and not all(name.isdecimal() for name in saved.classes):
        observe(Note(f"{origin} has other class names than the data. Its outputs are taken in their order."))
