"""Drawing a round's cohort: by the config's sampler, or each client with the chance P/K; and who of it drops out."""

import operator
import secrets
from collections.abc import Sequence

from fedspike.common import plugins
from fedspike.common.config.schema import Config
from fedspike.common.errors import RunError, some
from fedspike.common.plugins.contexts import Round
from fedspike.common.seeds import generator


def sample_cohort(round: Round) -> list[int]:
    federation, available = round.config.federation, set(round.clients)
    who = f"The sampler {federation.sampler}"
    with plugins.blamed(who):
        cohort = sorted(map(operator.index, plugins.find("sampler", federation.sampler)(round)))
    if not 1 <= len(available.intersection(cohort)) == len(cohort) <= federation.per_round:
        raise RunError(
            f"{who} must return 1 to {federation.per_round} (federation.per_round) of round.clients, each once, "
            f"but in round {round.number} it returned [{some(cohort, 10)}]."
        )
    return cohort


def poisson_cohort(config: Config, round: int, available: Sequence[int] | None, secret: bool) -> list[int]:
    """Each client's chance is P/K however many are available, as the privacy accountant assumes."""
    federation = config.federation
    clients = range(federation.clients) if available is None else available
    if secret:
        return [client for client in clients if secrets.randbelow(federation.clients) < federation.per_round]
    draws = generator(config.seed, "poisson cohort", round).integers(federation.clients, size=federation.clients)
    return [client for client in clients if draws[client] < federation.per_round]


def dropouts(config: Config, round: int, cohort: Sequence[int], attempt: int = 0) -> list[int]:
    """Those that will not answer. Each client's draw is its own, so a higher faults.dropout only adds to them."""
    draws = (generator(config.seed, f"dropout {attempt}", round, client).random() for client in cohort)
    return [client for client, draw in zip(cohort, draws, strict=True) if draw < config.faults.dropout]
