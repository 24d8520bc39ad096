"""What the clients are asked to do in a round."""

from fedspike.common.config.schema import Config
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.stages.attackers import Attack
from fedspike.common.wire.update import Task
from fedspike.server.schedule.learning_rate import learning_rate


def make_task(config: Config, spec: ModelSpec, round: int) -> Task:
    return Task(
        seed=config.seed,
        round=round,
        lr=learning_rate(config, round),
        spec=spec,
        loss=config.loss,
        train=config.train,
        noise=config.noise,
        method=config.method,
        attack=attack_of(config),
        compression=config.compression.name,
    )


def attack_of(config: Config) -> Attack | None:
    faults = config.faults
    return Attack(faults=faults, clients=config.federation.clients) if faults.attack and faults.attackers else None
