"""A config that an earlier release stored keeps its meaning: it gets the defaults of its own version."""

from typing import Any

from fedspike.common.config.checking import flatten
from fedspike.common.config.parsing import Settings
from fedspike.common.config.schema import CONFIG_VERSION, Config
from fedspike.common.errors import InputError

# Those of version 1, where today's differ.
FIRST_DEFAULTS = {"data.hold_out": "samples", "data.read_by": "headings", "federation.cohort_steps": False}
FIRST_KEY_COUNT = 51  # of the earliest config.yaml; later ones have more


def is_spelt_out(settings: Settings) -> bool:
    """As in a run's config.yaml of any release, or in a copy from which some lines were deleted."""
    return len(settings) >= FIRST_KEY_COUNT


def defaults_of(version: object, origin: str) -> Settings:
    """Those that differ from today's."""
    if str(version) not in ("1", str(CONFIG_VERSION)):
        raise InputError(
            f"{origin} has config version {version}, and this fedspike reads {CONFIG_VERSION}. Upgrade fedspike."
        )
    return dict(FIRST_DEFAULTS) if str(version) == "1" else {}


def settings_to_go_on(config: Config) -> Settings:
    """From a command that is given again. Where it names no value, the run keeps the default of its own version."""
    return {key: value for key, value in flatten(config).items() if key not in FIRST_DEFAULTS or key in config.given}


def stored_config(tree: dict[str, Any]) -> Config:
    """From a checkpoint, which names no version. It spells out every key, so it is older than any that it lacks."""
    for key, value in FIRST_DEFAULTS.items():
        section, _, name = key.partition(".")
        tree = tree | {section: {name: value, **tree[section]}}
    return Config.model_validate(tree)
