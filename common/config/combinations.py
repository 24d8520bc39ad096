"""Settings that are each in range, but make no sense together."""

from collections.abc import Iterator

from fedspike.common import plugins
from fedspike.common.config.schema import ROBUST_RULES, Config


def least_updates(config: Config) -> int:
    """With fewer, a robust rule cannot tell the odd one from the rest."""
    rule = config.aggregation.rule
    fixed = rule == "norm-bound" and config.aggregation.bound
    return 3 if rule in ROBUST_RULES and not fixed and not plugins.find("rule", rule) else 1


def conflicts(config: Config) -> Iterator[str]:
    """The config's plug-ins must have been run."""
    rule, cohort = config.aggregation.rule, config.federation.per_round
    if config.federation.centralised:
        for key, value in (
            ("privacy.epsilon", config.privacy.epsilon),
            ("compression.name", config.compression.name),
            ("compression.download", config.compression.download != "float32"),
            ("faults.attack", config.faults.attackers and config.faults.attack),
        ):
            if value:
                yield f"{key} acts on what clients and server exchange, and federation.centralised has no clients."
        return
    if config.privacy.by_server and rule != "weighted-mean":
        yield (
            f"aggregation.rule is {rule}, but the server's privacy noise is calibrated to a sum of clipped updates, "
            "and would not cover that rule. Use weighted-mean, or privacy.noise_by=client."
        )
    least = least_updates(config)
    for key, value in (("federation.per_round", cohort), ("network.quorum", config.network.quorum or cohort)):
        if value < least:
            yield f"aggregation.rule={rule} needs {least} updates a round to find the odd one, but {key} is {value}."
    if config.privacy.by_server and config.network.quorum:
        yield (
            "network.quorum cannot go with privacy noise from the server: repeating a round would reveal how many "
            "clients answered. Leave it unset; network.wait_for sets how many must join first."
        )
