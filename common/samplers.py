"""The built-in ways to draw a round's cohort."""

import numpy as np

from fedspike import plugin


@plugin.sampler("uniform")
def uniform(round: plugin.Round) -> list[int]:
    """P of those available, without replacement."""
    size = min(round.config.federation.per_round, len(round.clients))
    return [round.clients[index] for index in round.rng.choice(len(round.clients), size, replace=False)]


@plugin.sampler("in-turn")
def in_turn(round: plugin.Round) -> list[int]:
    """As an epoch draws samples: nobody trains again while another who is available has not trained in this lap."""
    done = set(round.state.get("done", ()))
    cohort = sorted(round.rng.permutation(round.clients).tolist(), key=done.__contains__)
    del cohort[round.config.federation.per_round :]
    of_next_lap = done.intersection(cohort)
    round.state["done"] = np.array(sorted(of_next_lap or done.union(cohort)))
    return cohort
