"""Settings that are each in range, but make no sense together."""

import math
from collections.abc import Iterator

from fedspike.common import plugins
from fedspike.common.config.schema import ROBUST_RULES, Config
from fedspike.common.plugins.codec import codec_remembers
from fedspike.common.plugins.method import has_hook, has_memory, has_own_classes
from fedspike.common.snn.layers.records import OverTime
from fedspike.common.snn.models.description import usual_layers, usual_neuron


def least_updates(config: Config) -> int:
    """With fewer, a robust rule cannot tell the odd one from the rest."""
    rule = config.aggregation.rule
    fixed = rule == "norm-bound" and config.aggregation.bound
    return 3 if rule in ROBUST_RULES and not fixed and not plugins.is_own("rule", rule) else 1


def least_survivors(config: Config) -> int:
    """The fewest uploads in the secure sum of a full cohort."""
    return max(2, math.ceil(2 * config.federation.per_round / 3), config.network.quorum or 0)


def least_in_a_sum(config: Config) -> int:
    """The same for a cohort of any size. Shared noise is set for a full one."""
    return least_survivors(config) if config.privacy.is_shared else 2 if config.is_secure else 1


def scores_each_client(config: Config) -> bool:
    """Whether clients hold data back, on which they score their own model."""
    return config.evaluation.personal or has_hook(config.method, "local")


def is_spotting(config: Config) -> bool:
    return config.loss.name == "spotting" and not plugins.is_own("loss", "spotting")


def _own_sampler(config: Config) -> str | None:
    """Its name. A preset's sampler is built in, and gives way to a run that draws for itself."""
    return config.federation.sampler if plugins.is_own("sampler", config.federation.sampler) else None


def conflicts(config: Config) -> Iterator[str]:
    """The config's plug-ins must have been run."""
    rule, cohort = config.aggregation.rule, config.federation.per_round
    yield from _of_unequal_devices(config)
    if is_spotting(config):
        yield from _of_spotting(config)
    if config.model.burst > 1 and usual_neuron(config) in ("plif", "own"):
        yield f"model.burst is {config.model.burst}, but these neurons cannot burst. Set it to 1, or neuron.name=lif."
    if config.federation.centralised:
        for key, value in (
            ("privacy.epsilon", config.privacy.epsilon),
            ("aggregation.secure", config.aggregation.secure),
            ("compression.name", config.compression.name),
            ("compression.download", config.compression.download != "float32"),
            ("faults.attack", config.faults.attackers and config.faults.attack),
            ("method.name", config.method.name != "fedavg"),
            ("federation.sampler", _own_sampler(config)),
            ("evaluation.personal", config.evaluation.personal),
        ):
            if value:
                yield f"{key} acts on what clients and server exchange, and federation.centralised has no clients."
        return
    yield from _of_a_secure_sum(config) if config.is_secure else ()
    yield from _voided_guarantees(config)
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


def _of_spotting(config: Config) -> Iterator[str]:
    if {type(layer) for layer in usual_layers(config.model.name)} != {OverTime}:
        yield "loss.name=spotting needs a network whose state can run on. Set model.name to conv1d or recurrent."
    for key, value in (
        ("loss.label_shift", config.loss.label_shift),
        ("fleet.fit=timesteps", config.fleet.fit == "timesteps"),
        (f"method.name={config.method.name}", has_own_classes(config.method.name)),
    ):
        if value:
            yield f"loss.name=spotting adds silence to whole clips in a row, and cannot go with {key}."


def _of_unequal_devices(config: Config) -> Iterator[str]:
    fleet, method, rule = config.fleet, config.method, config.aggregation.rule
    is_async, cuts_steps = config.federation.mode == "async", fleet.fit == "timesteps"
    timed = [*["federation.mode=async"] * is_async, *[f"fleet.fit={fleet.fit}"] * (fleet.fit != "none")]
    for key in [*timed, *fleet.simulated_keys][:1]:
        if config.federation.centralised:
            yield f"{key} is about the clients' speeds, and federation.centralised has no clients."
        if config.privacy.epsilon:
            yield f"{key} lets a client's speed and size shape the run, which privacy.epsilon does not account for."
    for key in [*["federation.mode=async"] * is_async, *["fleet.fit=timesteps"] * cuts_steps][:1]:
        if rule != "weighted-mean":
            yield f"{key} weighs updates itself, so it cannot go with aggregation.rule={rule}. Use weighted-mean."
        if has_memory(method) or any(has_hook(method, hook) for hook in ("send", "uploads", "receive")):
            yield f"method.name={method.name} needs each client to train the round's own whole model, unlike {key}."
    if cuts_steps and not config.model.has_spikes:
        yield "fleet.fit=timesteps needs a spiking network, and this is none. Use fleet.fit=epochs."
    if is_async and (sampler := _own_sampler(config)):
        yield f"federation.mode=async gives work to any idle client, so it cannot go with federation.sampler={sampler}."
    if is_async and (fleet.wait_share < 1 or config.network.quorum):
        key = "network.quorum" if config.network.quorum else "fleet.wait_share"
        yield f"{key} is for synchronous rounds. With federation.mode=async, set federation.buffer."
    if not is_async and (config.federation.concurrency or config.federation.buffer):
        yield "federation.concurrency and federation.buffer need federation.mode=async."


def _of_a_secure_sum(config: Config) -> Iterator[str]:
    method, rule, codec = config.method, config.aggregation.rule, config.compression.name
    named, noise_by = f"method.name={method.name}", config.privacy.epsilon and config.privacy.noise_by
    secure = "aggregation.secure" if config.aggregation.secure else "privacy.noise_by=shared"
    for is_chosen, reason in (
        (rule != "weighted-mean", f"aggregation.rule={rule} compares single updates"),
        (codec, f"compression.name={codec} is decoded for each update alone"),
        (config.federation.mode == "async", "federation.mode=async takes updates one by one"),
        (config.fleet.fit != "none", f"fleet.fit={config.fleet.fit} gives clients different tasks"),
        (has_hook(method, "client_width"), f"{named} gives clients different models"),
        (has_hook(method, "receive") > has_hook(method, "receive_mean"), f"{named} receives single updates"),
    ):
        if is_chosen:
            yield f"{reason}, and with {secure} the server has only the sum of answers to one task. Leave one out."
    if noise_by in ("server", "client"):
        yield f"privacy.noise_by={noise_by} does not work under a secure sum. Use privacy.noise_by=shared."
    if config.federation.per_round < 2:
        yield f"federation.per_round is 1, and the sum of one update hides nothing. Raise it, or leave {secure} out."


def _voided_guarantees(config: Config) -> Iterator[str]:
    method, privacy, rule = config.method, config.privacy, config.aggregation.rule
    named, other_noise = f"method.name={method.name}", "Use another, or privacy.noise_by=client."
    if privacy.epsilon and has_hook(method, "uploads"):
        yield f"{named} uploads extras, which the noise of privacy.epsilon does not cover. Use another method."
    if privacy.epsilon and scores_each_client(config):
        cause = "evaluation.personal" if config.evaluation.personal else named
        yield f"{cause} has each client report its accuracy, which the noise of privacy.epsilon does not cover."
    if has_hook(method, "client_width") and (privacy.epsilon or rule != "weighted-mean"):
        key = "privacy.epsilon" if privacy.epsilon else f"aggregation.rule={rule}"
        yield f"{named} averages each weight over the clients that trained it, and {key} needs whole updates."
    if rule in ROBUST_RULES and has_hook(method, "receive"):
        yield f"{named} uses each update as it comes, so an attacker would get past aggregation.rule={rule}."
    if privacy.is_shared and (sampler := _own_sampler(config)):
        yield f"privacy.noise_by=shared takes clients in turn, so it cannot go with federation.sampler={sampler}."
    if privacy.is_shared and config.faults.attackers and config.faults.attack:
        yield "faults.attack would change the shares of noise that privacy.noise_by=shared counts on. Leave one out."
    if not privacy.by_server:
        return
    if has_hook(method, "receive"):
        yield f"{named} uses each update before the server adds the noise of privacy.epsilon. {other_noise}"
    if has_memory(method):
        yield f"{named} needs a record of who trained when, which privacy.epsilon must keep secret. {other_noise}"
    if codec_remembers(config):
        yield (
            f"compression.name={config.compression.name} needs a record of who trained when, which privacy.epsilon "
            f"must keep secret. {other_noise} A codec that keeps no client.state can say `remembers = False`."
        )
    if sampler := _own_sampler(config):
        yield f"privacy.epsilon counts on equal chances, which federation.sampler={sampler} would change. {other_noise}"
