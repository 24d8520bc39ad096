"""A client's whole answer to a task: train, then pass the update through each stage in turn."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedspike.client.training.survey import survey
from fedspike.client.training.trainer import train_locally
from fedspike.common.data.dataset import Samples
from fedspike.common.hardware import Hardware
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.stages import attacks, compression, privacy
from fedspike.common.stages.noise import GaussianNoise
from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Task, Update


def answer(
    task: Task,
    model: ModelState,
    shard: Samples,
    client: int,
    hardware: Hardware,
    seeded: bool = True,
    check: Callable[[], None] = lambda: None,
) -> Update:
    """Unless `seeded`, noise comes from the operating system: the server knows the seed, and could remove it.

    The stages after the privacy stage see only its output, so they cannot weaken it.
    """
    if task.survey:
        return survey(task, model, shard, client, hardware, check)
    draws = functools.partial(generator, task.seed, round=task.round, client=client)
    faults = task.attack.faults if task.attack and client in task.attack.attackers(task.seed) else None
    if faults and faults.attack == "label-flip":
        shard, faults = attacks.flip_labels(shard, len(task.spec.classes)), None
    model = privacy.past_warm_up(model) if task.privacy else model
    if shard:
        update = train_locally(task, model, shard, client, hardware, check)
    else:  # in a private run, a device answers even if none of its data fits
        update = Update(client, {name: 0 * array for name, array in model.weights.items()}, model.statistics, 0, {})
    if task.privacy:
        rng: Draws = draws("privacy") if seeded and task.privacy.simulated else SecretDraws()
        update = protect(task.privacy, model, update, rng)
    elif task.noise.strength:
        update = GaussianNoise(task.noise)(update, draws("noise") if seeded else SecretDraws())
    if faults:
        update = attacks.poison(faults, task.privacy is not None, update, draws("attack"))
    if task.compression:
        payload = compression.encode(ModelState(update.delta, update.statistics), task.compression, draws("rounding"))
        update = replace(update, delta={}, statistics={}, compressed=payload)
    return update


def protect(mechanism: privacy.Mechanism, model: ModelState, update: Update, rng: Draws) -> Update:
    """Clip, add the noise if that is the client's job, and withhold all that the noise does not cover."""
    vectors = mechanism.clipped(ModelState(update.delta, privacy.changes(update.statistics, model.statistics)))
    if mechanism.client_multiplier:
        vectors = mechanism.noised(vectors, privacy.REPLACED * mechanism.client_multiplier, rng)
    exact = vectors.arrays
    sent = ModelState.of({name: np.asarray(exact[name], like.dtype) for name, like in model.arrays.items()})
    return Update(update.client, sent.weights, sent.statistics, samples=1, metrics={})
