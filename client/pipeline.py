"""A client's whole answer to a task: train, then pass the update through each stage in turn."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fedspike.client.own_task import OwnTask, SharedTask
from fedspike.client.site import StoppedError
from fedspike.client.training.score import score
from fedspike.client.training.survey import survey
from fedspike.client.training.trainer import train_locally
from fedspike.common.data.dataset import Samples
from fedspike.common.errors import InputWarning
from fedspike.common.hardware import Hardware
from fedspike.common.plugins.client_side import LOCAL, ClientSide, local_tensors, personal
from fedspike.common.plugins.method import has_hook, has_own_classes
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.stages import attacks, compression, privacy
from fedspike.common.stages.noise import GaussianNoise
from fedspike.common.tensors import ModelState, part
from fedspike.common.wire.update import Parcel, Task, Update


def answer(
    task: Task,
    model: ModelState,
    shard: Samples,
    client: int,
    hardware: Hardware,
    seeded: bool = True,
    check: Callable[[], None] = lambda: None,
    parcel: Parcel = Parcel(),
    held_out: Callable[[], Samples] | None = None,
) -> Update:
    """Unless `seeded`, noise comes from the operating system: the server knows the seed, and could remove it."""
    if task.privacy and has_hook(task.method, "local"):
        raise StoppedError(f"it keeps no tensors local in a private run, as {task.method.name} would")
    if task.score and local_tensors(task.method, task.spec) and not part(parcel.memory, LOCAL):
        return Update(client, {}, {}, 0, {})  # it has lost them, and the global model's never trained
    own = OwnTask.of(task.spec, shard) if has_own_classes(task.method.name) else SharedTask(task.spec)
    task, shard = task.model_copy(update={"spec": own.spec}), own.relabelled(shard)
    parcel = replace(parcel, memory=own.memory(parcel.memory))
    model = model if task.privacy else personal(model, parcel.memory)
    if task.survey:
        return survey(task, model, shard, client, hardware, check)
    if task.score:
        assert held_out is not None
        return score(task, model, shard, own.relabelled(held_out()), client, hardware, check)
    faults = task.attack.faults if task.attack and client in task.attack.attackers(task.seed) else None
    if faults and faults.attack == "label-flip":
        shard, faults = attacks.flip_labels(shard, len(task.spec.classes)), None
    model = privacy.past_warm_up(model) if task.privacy else model
    draws = partial(generator, task.seed, round=task.round, client=client)
    method = ClientSide(task, parcel, draws("noise of extras") if seeded else SecretDraws())
    secret = task.privacy is not None and not (seeded and task.privacy.simulated)
    try:
        # In a private run, a device answers even if none of its data fits.
        update = train_locally(task, model, shard, client, hardware, check, method) if shard else _still(model, client)
        if task.noise.strength and not task.privacy:
            update = GaussianNoise(task.noise)(update, draws("noise") if seeded else SecretDraws())
        update = own.marked(method.finish(update))
    except Exception as error:
        if not secret or isinstance(error, StoppedError):
            raise
        # A server could choose a task that fails only on certain data, so a failure must look like any answer.
        warnings.warn(f"This round's update is noise alone: {error}", InputWarning, stacklevel=1)
        update = replace(_still(model, client), memory=parcel.memory)
    if task.privacy:  # the stages after this one see only its output, so they cannot weaken it
        update = protect(task.privacy, model, update, SecretDraws() if secret else draws("privacy"))
    if faults:
        update = attacks.poison(faults, task.privacy is not None, update, draws("attack"))
    if task.compression:
        update = compress(task.compression, update, draws("rounding"))
    return update


def _still(model: ModelState, client: int) -> Update:
    return Update(client, {name: 0 * array for name, array in model.weights.items()}, model.statistics, 0, {})


def protect(mechanism: privacy.Mechanism, model: ModelState, update: Update, rng: Draws) -> Update:
    """Clip, add the noise if that is the client's job, and withhold all that the noise does not cover."""
    vectors = mechanism.clipped(ModelState(update.delta, privacy.changes(update.statistics, model.statistics)))
    if mechanism.client_multiplier:
        vectors = mechanism.noised(vectors, privacy.REPLACED * mechanism.client_multiplier, rng)
    exact = vectors.arrays
    sent = model.like({name: np.asarray(exact[name], like.dtype) for name, like in model.arrays.items()})
    return Update(update.client, sent.weights, sent.statistics, samples=1, metrics={}, memory=update.memory)


def compress(codec: str, update: Update, rng: np.random.Generator) -> Update:
    payload = compression.encode(ModelState(update.delta, update.statistics), codec, rng)
    return replace(update, delta={}, statistics={}, compressed=payload)
