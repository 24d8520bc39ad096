"""Two samples through a user's model, loss and method, so that a fault in them stops the run before it begins."""

import numpy as np
import torch

from fedspike.common import plugins
from fedspike.common.data.dataset import Dataset, Samples, normalise
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Note, Observer
from fedspike.common.losses.learner import Learner
from fedspike.common.plugins.client_side import ClientSide
from fedspike.common.snn.models.from_spec import global_draws
from fedspike.common.stages.compression import Compression
from fedspike.common.tensors import misshapen, not_finite
from fedspike.common.wire.update import Parcel, Update
from fedspike.server.aggregation.method import Declared, ServerSide
from fedspike.server.schedule.tasks import make_task
from fedspike.server.state import ServerState

RESET = "If it holds neurons of snnTorch or SpikingJelly, reset them at the start of each call."


def rehearse(state: ServerState, data: Dataset, observe: Observer) -> None:
    config, declared = state.config, Declared(state)
    samples = normalise(np.resize(np.asarray((data.train or data.test).values[:2]), (2, *data.sample_shape)))
    if any(plugins.is_own(kind, getattr(config, kind).name) for kind in ("model", "neuron", "surrogate", "loss")):
        _model_and_loss(state, samples, observe)
    if (stage := Compression.of(config)) and plugins.is_own("codec", str(config.compression.name)):
        stage.tried(state.model.without(declared.local).weights)
    if plugins.is_own("method", config.method.name):
        try:
            _method(state, declared, samples)
        except RunError as error:
            raise InputError(str(error)) from None


def _model_and_loss(state: ServerState, samples: torch.Tensor, observe: Observer) -> None:
    config = state.config

    def loss_of(learner: Learner, who: str) -> float:
        with plugins.blamed(who, InputError), global_draws(0):
            learner.restore(state.model)
            loss = learner(samples, torch.arange(2), torch.Generator()).total
            loss.backward()
            return loss.item()

    if problem := not_finite(state.model.arrays):
        raise InputError(f"In the model {config.model.name}, {problem}. Register such a buffer with persistent=False.")
    for name, weight in state.model.weights.items():
        if weight.dtype != np.float32:
            raise InputError(f"In the model {config.model.name}, {name} is {weight.dtype}. Weights must be float32.")
    neuron = f"the neuron {config.neuron.name} and " if config.neuron.name else ""
    who = f"The model {config.model.name} with {neuron}the loss {config.loss.name}"
    learner = Learner(state.spec, config.loss, "reference")
    first = loss_of(learner, who)
    if not all(weight.grad is None or weight.grad.isfinite().all() for weight in learner.parameters()):
        surrogate = f" and the surrogate {config.surrogate.name}" if config.surrogate.name else ""
        raise InputError(f"{who}{surrogate} gives gradients that are not finite, before any training.")
    try:
        second = loss_of(learner, f"{who}, on its second batch,")
    except InputError as error:
        raise InputError(f"{error} {RESET}") from None
    if abs(first - second) > 1e-6:
        observe(Note(f"{who} answers the same batch in two ways, so its runs may not repeat. {RESET}"))
    packed = f"{who}, on the fast engine (where a layer's output is a tensor only after fedspike.nn.dense),"
    loss_of(Learner(state.spec, config.loss, config.model.engine), packed)


def _method(state: ServerState, declared: Declared, samples: torch.Tensor) -> None:
    config, model, labels = state.config, state.model, torch.arange(2)
    extras = ServerSide(state.next_round("method", model.without(declared.local))).send()
    method = ClientSide(make_task(config, state.spec, 1), Parcel(extras))
    learner = Learner(state.spec, config.loss, config.model.engine)
    learner.restore(model)
    with global_draws(0):
        method.begin(0, learner, model, Samples(samples.numpy(), labels.numpy()))
        method.gradients(method.loss(samples, labels, learner(samples, labels, torch.Generator())).total)
        no_change = {name: np.zeros_like(array) for name, array in model.weights.items()}
        update = method.finish(Update(0, no_change, model.statistics, 2, {}))
    if problem := misshapen(update.extras, declared.extras):
        raise InputError(f"The method {config.method.name} does not upload what its `uploads` declares: {problem}.")
