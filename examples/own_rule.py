"""A mean in which every client counts the same, however much data it has.

fedspike run plugins=examples/own_rule.py aggregation.rule=equal
"""

import numpy as np

from fedspike import plugin


@plugin.rule("equal")
def equal(deltas: list[dict[str, np.ndarray]], samples: list[int]) -> dict[str, np.ndarray]:
    return {name: np.mean([delta[name] for delta in deltas], axis=0) for name in deltas[0]}
