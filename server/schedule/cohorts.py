"""Drawing a round's cohort by the config's sampler, and who of it drops out."""

import operator
from collections.abc import Sequence

from fedspike.common import plugins
from fedspike.common.config.parts import chosen
from fedspike.common.errors import RunError, some
from fedspike.common.plugins.contexts import Round
from fedspike.common.seeds import generator


def sample_cohort(round: Round) -> list[int]:
    federation, available = round.config.federation, set(round.clients)
    who = f"The sampler {federation.sampler}"
    with plugins.blamed(who):
        cohort = sorted(map(operator.index, chosen("sampler", federation)(round)))
    if not 1 <= len(available.intersection(cohort)) == len(cohort) <= federation.per_round:
        raise RunError(
            f"{who} must return 1 to {federation.per_round} (federation.per_round) of round.clients, each once, "
            f"but in round {round.number} it returned [{some(cohort, 10)}]."
        )
    return cohort


def dropouts(seed: int, chance: float, round: int, cohort: Sequence[int], attempt: int = 0) -> list[int]:
    """Those that will not answer. Each client's draw is its own, so a higher chance only adds to them."""
    return [own for own in cohort if chance and generator(seed, f"dropout {attempt}", round, own).random() < chance]
