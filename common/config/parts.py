"""A part's own settings, which stand beside its name in a section of the config, and exist only while it is chosen."""

import functools
from typing import Any

from fedspike.common import plugins
from fedspike.common.config.schema import Config, Part
from fedspike.common.config.wording import validated
from fedspike.common.errors import InputError

OF_NETWORKS = "model", "neuron", "surrogate"
_SECTIONS = {kind: key.partition(".")[0] for kind, key in plugins.KEYS.items()}
PARTS = {kind: section for kind, section in _SECTIONS.items() if isinstance(getattr(Config(), section), Part)}


def name_in(kind: str, section: Part) -> Any:
    return getattr(section, plugins.KEYS[kind].partition(".")[2])


def settings_of(kind: str, section: Part) -> Any:
    """Those of the part that this section chooses, as an instance of its `Settings`."""
    return validated(_declared(kind, section), section.model_extra or {}, PARTS[kind])


def chosen(kind: str, section: Part) -> Any:
    """For a kind whose parts are functions."""
    return bound(plugins.find(kind, name_in(kind, section)), kind, section)


def bound(function: Any, kind: str, section: Part) -> Any:
    """With its argument `settings` filled in, if it has declared any."""
    settings = settings_of(kind, section)
    return function if type(settings) is plugins.Settings else functools.partial(function, settings=settings)


def with_own_settings(kind: str, section: Part) -> Part:
    """Those of the chosen part alone: checked, typed, and with their defaults spelt out."""
    declared, who = _declared(kind, section), f"The {kind} {name_in(kind, section)}"
    common = {name: getattr(section, name) for name in type(section).model_fields}
    given = {name: value for name, value in (section.model_extra or {}).items() if name in declared.model_fields}
    for name, field in declared.model_fields.items():
        if name in common:
            raise InputError(f"{who} has a setting called {name}, but {PARTS[kind]}.{name} is a key already.")
        if field.validation_alias:
            raise InputError(f"{who} gives {name} an alias, but a key is its field's own name.")
    own = validated(declared, given, PARTS[kind]).model_dump(mode="json")
    for name, value in own.items():
        if any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value])):
            raise InputError(f"{who} holds a dict in {PARTS[kind]}.{name}. A setting is a plain value or a list.")
    return type(section)(**common, **own)


def _declared(kind: str, section: Part) -> type[plugins.Settings]:
    """Built-in networks, their parts and a section's default have none. A look would load torch."""
    name = name_in(kind, section)
    is_plain = name in plugins.BUILT_IN[kind] and (kind in OF_NETWORKS or name == name_in(kind, type(section)()))
    if name is None or (is_plain and not plugins.is_own(kind, name)):
        return plugins.Settings
    found = getattr(plugins.find(kind, name), "Settings", None)
    return found if isinstance(found, type) and issubclass(found, plugins.Settings) else plugins.Settings
