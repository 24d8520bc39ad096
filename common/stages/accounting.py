"""What Gaussian noise costs in ε, by Google's dp-accounting. It is imported on use, since it takes seconds.

A release is the sum over a Poisson sample of the clients at `rate`, with noise of `multiplier` times the most that
one client can change it. At a rate of 1 there is no credit for sampling, and the result is exact.
"""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any

# Where privacy loss distributions are both quick and tighter than Rényi DP. Either gives an upper bound.
PLD_FROM, PLD_TO = 0.1, 50
PLD_STEPS = 4000  # of the privacy loss, up to the budget
# Where δ covers a client's whole chance of being drawn, any noise would do, and the search must stop somewhere.
LEAST_MULTIPLIER = {"pld": 0.2, "rdp": 1e-4, "exact": 1e-4}
TOLERANCE = 1e-3  # of the multiplier


@dataclass(frozen=True)
class Accountant:
    budget: float
    delta: float
    rate: float = 1.0

    @property
    def method(self) -> str:
        return "exact" if self.rate == 1 else "pld" if PLD_FROM <= self.budget <= PLD_TO else "rdp"

    def epsilon(self, multiplier: float, releases: int = 1) -> float:
        return _epsilon(self, multiplier, releases) if releases else 0.0

    def multiplier(self, releases: int) -> float:
        """The least noise with which so many releases stay within the budget."""
        import dp_accounting

        # Sampling only helps, so the search comes down from the noise that is enough without it.
        for_one_release = dp_accounting.get_sigma_gaussian(self.budget, self.delta)
        high = (1 + TOLERANCE) * math.sqrt(releases) * for_one_release
        while self.epsilon(high, releases) > self.budget:
            high *= 1.5
        while self.epsilon(low := high / 1.5, releases) <= self.budget:
            high = low
            if high < LEAST_MULTIPLIER[self.method]:
                return float(high)
        while high > (1 + TOLERANCE) * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if self.epsilon(middle, releases) <= self.budget else (middle, high)
        return float(high)


@functools.lru_cache(maxsize=64)
def _epsilon(accountant: Accountant, multiplier: float, releases: int) -> float:
    import dp_accounting as dp

    if accountant.method == "exact":
        return float(dp.get_epsilon_gaussian(multiplier / math.sqrt(releases), accountant.delta))
    if accountant.method == "pld":
        composed = _loss(accountant, multiplier).self_compose(releases)
        return float(composed.get_epsilon_for_delta(accountant.delta))
    logging.getLogger("absl").setLevel(logging.ERROR)  # it warns of each order that it leaves out
    event = dp.PoissonSampledDpEvent(accountant.rate, dp.GaussianDpEvent(multiplier))
    return float(dp.rdp.RdpAccountant().compose(event, releases).get_epsilon(accountant.delta))


@functools.lru_cache(maxsize=1)
def _loss(accountant: Accountant, multiplier: float) -> Any:
    from dp_accounting.pld import privacy_loss_distribution

    return privacy_loss_distribution.from_gaussian_mechanism(
        multiplier, sampling_prob=accountant.rate, value_discretization_interval=accountant.budget / PLD_STEPS
    )
