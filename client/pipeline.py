"""A client's whole answer to a task: train, then pass the update through each stage in turn."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fedspike.client.training.score import score
from fedspike.client.training.survey import survey
from fedspike.client.training.trainer import train_locally
from fedspike.common.config.schema import FaultsConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.hardware import Hardware
from fedspike.common.plugins.client_side import ClientSide, personal
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.stages import attacks, compression, privacy
from fedspike.common.stages.noise import GaussianNoise
from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Parcel, Task, Update

Stage = Callable[[Update], Update]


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
    model = personal(model, parcel.memory)
    if task.survey:
        return survey(task, model, shard, client, hardware, check)
    if task.score:
        assert held_out is not None
        return score(task, model, shard, held_out(), client, hardware, check)
    faults = task.attack.faults if task.attack and client in task.attack.attackers(task.seed) else None
    if faults and faults.attack == "label-flip":
        shard, faults = attacks.flip_labels(shard, len(task.spec.classes)), None
    model = privacy.past_warm_up(model) if task.privacy else model
    method = ClientSide(task, parcel)
    if shard:
        update = train_locally(task, model, shard, client, hardware, check, method)
    else:  # in a private run, a device answers even if none of its data fits
        update = Update(client, {name: 0 * array for name, array in model.weights.items()}, model.statistics, 0, {})
    for stage in _stages(task, model, client, method, faults, seeded):
        update = stage(update)
    return update


def _stages(
    task: Task, model: ModelState, client: int, method: ClientSide, faults: FaultsConfig | None, seeded: bool
) -> Iterator[Stage]:
    """Those after the privacy stage see only its output, so they cannot weaken it."""
    draws = partial(generator, task.seed, round=task.round, client=client)
    if task.noise.strength and not task.privacy:
        yield partial(GaussianNoise(task.noise), rng=draws("noise") if seeded else SecretDraws())
    yield method.finish
    if task.privacy:
        secret = not (seeded and task.privacy.simulated)
        yield partial(protect, task.privacy, model, rng=SecretDraws() if secret else draws("privacy"))
    if faults:
        yield partial(attacks.poison, faults, task.privacy is not None, rng=draws("attack"))
    if task.compression:
        yield partial(compress, task.compression, rng=draws("rounding"))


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
