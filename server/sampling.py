"""Drawing a round's cohort: P of K, uniformly and without replacement."""

from fedspike.common.config.schema import Config
from fedspike.common.seeds import generator


def sample_cohort(config: Config, round: int) -> list[int]:
    rng = generator(config.seed, "cohort", round)
    return sorted(rng.choice(config.federation.clients, config.federation.per_round, replace=False).tolist())
