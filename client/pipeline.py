"""A client's whole answer to a task: train, then pass the update through each stage in turn."""

from collections.abc import Callable

from fedspike.client.noise import GaussianNoise
from fedspike.client.training import train_locally
from fedspike.common.data.dataset import Samples
from fedspike.common.hardware import Hardware
from fedspike.common.seeds import Draws, SecretDraws, generator
from fedspike.common.tensors import ModelState
from fedspike.common.update import Task, Update

Stage = Callable[[Update, Draws], Update]


def stages(task: Task) -> dict[str, Stage]:
    """In order. A stage's name is the purpose from which its generator is derived."""
    return {"noise": GaussianNoise(task.noise)} if task.noise.strength else {}


def answer(
    task: Task,
    model: ModelState,
    shard: Samples,
    client: int,
    hardware: Hardware,
    seeded: bool = True,
    check: Callable[[], None] = lambda: None,
) -> Update:
    """Unless `seeded`, the stages draw from the operating system: the server knows the seed, and could undo them."""
    update = train_locally(task, model, shard, client, hardware, check)
    for purpose, stage in stages(task).items():
        update = stage(update, generator(task.seed, purpose, task.round, client) if seeded else SecretDraws())
    return update
