"""Drawing a round's cohort: P of K, uniformly and without replacement; or each client with the chance P/K."""

import secrets
from collections.abc import Sequence

from fedspike.common.config.schema import Config
from fedspike.common.seeds import generator


def sample_cohort(config: Config, round: int, available: Sequence[int] | None = None, attempt: int = 0) -> list[int]:
    """From the sorted `available` clients, or from all K. With all K available, the two draws are the same."""
    clients = range(config.federation.clients) if available is None else available
    size = min(config.federation.per_round, len(clients))
    chosen = generator(config.seed, "cohort", round, attempt).choice(len(clients), size, replace=False)
    return sorted(clients[index] for index in chosen)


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
