"""Which settings a resume may change."""

from pathlib import Path

from fedspike.common.config.checking import READING_KEYS, flatten
from fedspike.common.config.idle import refuse_idle, refuse_unknown
from fedspike.common.config.idle_rules import SIMULATED
from fedspike.common.config.layers import ON_THE_COMMAND_LINE, Layers
from fedspike.common.config.loading import read_layers, with_settings
from fedspike.common.config.parsing import Settings
from fedspike.common.config.schema import Config, NetworkConfig
from fedspike.common.errors import InputError
from fedspike.common.events import Note, Observer
from fedspike.server.schedule.learning_rate import curve_over_rounds

# None of these changes what the finished rounds meant. Wherever the data lies and however it is read, it is
# checked against its fingerprint.
SAFE_KEYS = (
    "federation.rounds",
    "evaluation.every",
    "evaluation.settle_samples",
    "evaluation.temperature",
    "evaluation.shift_samples",
    "data.source",
    "data.root",
    "data.download",
    "data.classes",
    "data.show",
    *READING_KEYS,
    "model.engine",
    "runtime.device",
    "runtime.threads",
    "runtime.low_memory",
    "runtime.precision",
    "runtime.tensorboard",
    "plugins",
    *(f"network.{name}" for name in NetworkConfig.model_fields),
)
SAFE_IF_SERVED = ("federation.clients", "federation.per_round")  # no split depends on them there
PLANS = "train.earlier_plans"


def edited_settings(file: Path, given: Settings) -> Settings:
    """Those of the run's config.yaml, if it has one. Its plug-ins are run, from where `given` says they lie."""
    moved = {key: value for key, value in given.items() if key == "plugins"}
    if not file.exists():
        return {}
    refuse_unknown([config := read_layers(str(file), Path()).under(moved, ON_THE_COMMAND_LINE).build()])
    return flatten(config)


def resumed_config(stored: Config, played: int, file: Path, given: Settings, served: bool, observe: Observer) -> Config:
    """`stored` is the checkpoint's config. An edit to the run's config.yaml counts as an override."""
    edited, allowed = edited_settings(file, given), SAFE_KEYS + SAFE_IF_SERVED * served
    before = flatten(stored)
    config = with_settings(stored, edited | given | {PLANS: before[PLANS]})
    now = flatten(config)
    for key, value in (dict.fromkeys(before) | now).items():
        before.setdefault(key, value)  # a setting that a part has gained since
        if value != before[key] and stored.privacy.epsilon and key.startswith(("federation.", "privacy.")):
            raise InputError(
                f"{key} cannot change in the private run at {file.parent}: its noise is calibrated to {before[key]}. "
                "A new run from its model (model.init) spends a further budget."
            )
        if value != before[key] and key not in allowed:
            where = "" if key in given else f" in {file}"
            safe = ", ".join(name for name in allowed if not name.startswith(("network.", *READING_KEYS)))
            raise InputError(
                f"{key} cannot change in the run at {file.parent} (it was {before[key]}, and is now {value}{where}). "
                f"These can: {safe}, network.*. For any other change, start a new run with another --out, and "
                f"model.init={file.parent} to keep the model."
            )
    old, new = stored.federation.rounds, config.federation.rounds
    if new < played:
        raise InputError(f"federation.rounds is {new}, but this run has finished {played} rounds already.")
    if new != old and played and (curve := curve_over_rounds(config.train)):
        observe(Note(f"From round {played + 1} on, the learning rate follows the {curve} of a {new}-round run."))
        config = with_settings(config, {PLANS: [*before[PLANS], [played, old]]})
    if served:  # `serve` gives every key anew
        return config
    changed = {key: value for key, value in given.items() if key not in now or now[key] != before[key]}
    refuse_unknown([config := config.with_given(Layers(now).under(changed, ON_THE_COMMAND_LINE).given)])
    refuse_idle(config, SIMULATED)
    return config
