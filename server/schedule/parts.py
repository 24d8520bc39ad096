"""Clients that train a part of the model: its first time steps, or the first channels of each layer.

Such a client gets, and answers with, the leading entries of each tensor. Each entry is averaged over those who trained
it, and one that nobody trained stays as it is.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from fedspike.common.config.schema import Architecture
from fedspike.common.errors import InputError
from fedspike.common.losses.learner import Learner
from fedspike.common.plugins.method import width_of
from fedspike.common.tensors import Arrays, ModelState
from fedspike.common.wire.update import Update
from fedspike.server.state import ServerState

Corner = dict[str, Any]  # by tensor, the index of a part's entries

TRIED_CLIENTS = 100  # whose widths are checked before the first round


class Parts:
    def __init__(self, state: ServerState) -> None:
        self._config, self._spec = state.config, state.spec
        self._shapes = {name: own.shape for name, own in state.model.arrays.items()}
        self._corner = functools.cache(self._find_corner)
        for client in range(min(state.config.federation.clients, TRIED_CLIENTS)):
            self.cut(state.model, self.architecture(client))
        self.begin()

    def begin(self) -> None:
        """A round begins."""
        self._samples, self._missing = 0, dict[str, np.ndarray]()

    def architecture(self, client: int) -> Architecture:
        """At the width that the method gives this client."""
        whole = self._spec.architecture
        return whole.model_copy(update={"width": whole.width * width_of(self._config.method, client)})

    def cut(self, model: ModelState, architecture: Architecture) -> ModelState:
        if architecture == self._spec.architecture:
            return model
        corner = self._corner(architecture)
        return model.like({name: own[corner[name]] for name, own in model.arrays.items()})

    def padded(self, update: Update, model: ModelState, architecture: Architecture) -> Update:
        """With the model's own shapes. A narrow network's running statistics say nothing of the whole one's."""
        self._samples += update.samples
        if architecture == self._spec.architecture:
            return update
        corner, is_narrow = self._corner(architecture), architecture.width < self._spec.architecture.width
        found: Arrays = update.delta | ({} if is_narrow else update.statistics)
        whole = {name: 0 * own for name, own in model.weights.items()} | model.statistics
        for name, rest in whole.items():
            lacking, whole[name] = np.ones(rest.shape), np.array(rest)
            if name in found:
                lacking[corner[name]], whole[name][corner[name]] = 0, found[name]
            if lacking.any():
                self._missing[name] = self._missing.get(name, 0) + update.samples * lacking
        filled = model.like(whole)
        return replace(update, delta=filled.weights, statistics=filled.statistics)

    def mean(self, mean: ModelState, model: ModelState) -> ModelState:
        """From the weighted mean of the padded updates."""
        arrays = mean.arrays
        for name, missing in self._missing.items():
            share, rest = 1 - missing / self._samples, model.statistics.get(name, 0)
            arrays[name] = rest + (arrays[name] - rest) * (1 / np.where(share > 0, share, np.inf))
        return mean.like(arrays)

    def _find_corner(self, architecture: Architecture) -> Corner:
        part = Learner(self._spec.model_copy(update={"architecture": architecture}), self._config.loss).export()
        shapes = {name: own.shape for name, own in part.arrays.items()}
        fits = shapes.keys() == self._shapes.keys() and all(
            len(shape) == len(self._shapes[name]) and np.less_equal(shape, self._shapes[name]).all()
            for name, shape in shapes.items()
        )
        if not fits or (shapes == self._shapes and architecture.width < self._spec.architecture.width):
            raise InputError(
                f"The method {self._config.method.name} needs the same layers with fewer channels, and the model "
                f"{architecture.name} is not that at width {architecture.width:g}. Size its layers by its width."
            )
        return {name: (*map(slice, shape), ...) for name, shape in shapes.items()}
