"""The built-in way to draw a round's cohort."""

from fedspike import plugin


@plugin.sampler("uniform")
def uniform(round: plugin.Round) -> list[int]:
    """P of those available, without replacement."""
    size = min(round.config.federation.per_round, len(round.clients))
    return [round.clients[index] for index in round.rng.choice(len(round.clients), size, replace=False)]
