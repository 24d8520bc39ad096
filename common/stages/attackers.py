"""Which clients play the attacker in a trial. The server's record and the clients' stage both ask here."""

import functools

from fedspike.common.config.schema import Count, FaultsConfig, Section
from fedspike.common.seeds import generator


class Attack(Section):
    faults: FaultsConfig
    clients: Count

    def attackers(self, seed: int) -> frozenset[int]:
        """The same for the whole run. A larger share only adds to them, and any share above 0 is at least one."""
        return _first(seed, self.clients, max(1, round(self.faults.attackers * self.clients)))


@functools.lru_cache(maxsize=1)
def _first(seed: int, clients: int, count: int) -> frozenset[int]:
    return frozenset(generator(seed, "attackers").permutation(clients)[:count].tolist())
