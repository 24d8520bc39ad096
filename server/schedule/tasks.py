"""What the clients are asked to do in a round."""

from fedspike.common.config.schema import Config, NoiseConfig
from fedspike.common.snn.spec import ModelSpec
from fedspike.common.stages.attackers import Attack
from fedspike.common.stages.privacy import Mechanism
from fedspike.common.wire.update import Task
from fedspike.server.schedule.learning_rate import learning_rate


def make_task(config: Config, spec: ModelSpec, round: int, privacy: Mechanism | None = None) -> Task:
    """Centralised, one client holds all the data, and trains on as many samples a round as a cohort would."""
    federation = config.federation
    return Task(
        seed=config.seed,
        round=round,
        lr=learning_rate(config, round),
        spec=spec,
        loss=config.loss,
        train=config.train,
        noise=NoiseConfig() if federation.centralised or privacy else config.noise,
        share=federation.per_round / federation.clients if federation.centralised else 1,
        privacy=privacy,
        attack=attack_of(config),
        compression=config.compression.name,
    )


def attack_of(config: Config) -> Attack | None:
    faults = config.faults
    return Attack(faults=faults, clients=config.federation.clients) if faults.attack and faults.attackers else None
