"""A client's answer to each request that its data must answer, in plain arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fedspike.client.own_task import OwnTask, SharedTask
from fedspike.client.training.measuring import score, survey
from fedspike.client.training.trainer import train_locally
from fedspike.common.data.dataset import Samples
from fedspike.common.hardware import Hardware
from fedspike.common.plugins.client_side import LOCAL, ClientSide, local_tensors, personal
from fedspike.common.plugins.method import has_hook, has_own_classes
from fedspike.common.seeds import SecretDraws, generator
from fedspike.common.stages.stage import Turn
from fedspike.common.tensors import ModelState, part
from fedspike.common.wire.requests import Score, Survey, Task
from fedspike.common.wire.update import Parcel, Update


def answer(
    request: Task | Survey | Score,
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
    if isinstance(request, Survey):
        return survey(request, model, shard, client, hardware, check)
    own = OwnTask.of(request.spec, shard) if has_own_classes(request.method.name) else SharedTask(request.spec)
    request, shard = request.model_copy(update={"spec": own.spec}), own.relabelled(shard)
    memory = own.memory(parcel.memory)
    model = personal(model, memory) if has_hook(request.method, "local") else model
    if isinstance(request, Score):
        if not held_out or (local_tensors(request.method, request.spec) and not part(parcel.memory, LOCAL)):
            return Update(client, {}, {}, 0, {})  # it has lost its local tensors, and the global model's never trained
        return score(request, model, shard, own.relabelled(held_out()), client, hardware, check)

    task = request
    noise = generator(task.seed, "noise of extras", task.round, client) if seeded else SecretDraws()
    method = ClientSide(task, replace(parcel, memory=memory), noise)

    def train(turn: Turn) -> Update:
        if not turn.shard:  # a device may have to answer even if none of its data fits
            return turn.unchanged()
        return train_locally(task, turn.model, turn.shard, client, hardware, check, method)

    def end(update: Update) -> Update:
        return own.marked(method.finish(update))

    work: Callable[[Turn], Update] = train
    for stage in task.stages.sealing:
        work = partial(stage.around, work)
    return work(Turn(task.seed, task.round, client, model, shard, len(own.spec.classes), memory, seeded, end))
