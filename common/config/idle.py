"""A key that the user sets either changes the run or is refused. `idle_rules.py` says when each does not act."""

from collections.abc import Iterable, Sequence

from fedspike.common.config.checking import build_without_plugins, flatten
from fedspike.common.config.idle_rules import RULES, Facts, Rule
from fedspike.common.config.parts import PARTS, name_in
from fedspike.common.config.schema import Config
from fedspike.common.config.wording import suggestion
from fedspike.common.errors import InputError

DEFAULTS = flatten(Config())


def refuse_unknown(configs: Sequence[Config]) -> None:
    """Refuses a setting that the part of none of these configs has. An empty value unsets one."""
    known = dict.fromkeys(key for config in configs for key in flatten(config))
    for key, layer in (item for config in configs for item in config.given.items()):
        if key not in known and layer.own[key] is not None:
            kind, section = next(part for part in PARTS.items() if key.startswith(f"{part[1]}."))
            part = max((getattr(config, section) for config in configs), key=lambda part: len(part.model_extra))
            if part.model_extra or kind == "method":
                has = ", ".join(f"{section}.{name}" for name in part.model_extra) or "none"
                raise InputError(f"{key} is no setting of the {kind} {name_in(kind, part)}, which has {has}.")
            raise InputError(f"Unknown key {key} {layer.where}. {suggestion(key, known)}")


def refuse_idle(config: Config, facts: Facts = Facts()) -> None:
    """One file may serve `run`, `partition` and `serve`, so it can hold the keys of all three."""
    judged = {
        key: layer
        for key, layer in config.given.items()
        if not (layer.is_file and all(rule.acts_elsewhere for rule in idle_by(key, config, facts)))
    }
    refuse_idle_in_all([(config.with_given(judged), facts)])


def refuse_idle_in_all(runs: Iterable[tuple[Config, Facts]]) -> None:
    """Refuses the keys that act in none of these runs, unless they only say what each does anyway."""
    acting: set[str] = set()
    complaints: dict[str, str] = {}
    for config, facts in runs:
        settings, facts = flatten(config), facts.with_evident(config)
        for key, layer in config.given.items():
            rules = idle_by(key, config, facts)
            if not rules or _acted_where_given(key, layer.settings, facts):
                acting.add(key)
            elif rule := next((rule for rule in rules if not _holds_anyway(key, settings[key], rule)), None):
                why, way = rule.why.format(c=config, f=facts), f", or {rule.way}" if rule.way else ""
                complaints.setdefault(key, f"{key} {layer.where} would change nothing: {why}. Leave it out{way}.")
    if refused := [complaint for key, complaint in complaints.items() if key not in acting]:
        raise InputError("\n".join(refused))


def idle_by(key: str, config: Config, facts: Facts = Facts()) -> list[Rule]:
    """The rules under which the key changes nothing. It acts if there is none."""
    return [rule for rule in RULES if key in rule.keys.split() and rule.when(config, facts)]


def _acted_where_given(key: str, settings: dict[str, object], facts: Facts) -> bool:
    """A file's key is no mistake if only a later setting has made it idle, and the command line cannot unset it."""
    try:
        return not idle_by(key, build_without_plugins(settings), facts)
    except InputError:  # the file is not whole without what follows it
        return False


def _holds_anyway(key: str, value: object, rule: Rule) -> bool:
    """An option that is off by default is also off where it is idle, unless the rule knows better."""
    return value == rule.anyway[key] if key in rule.anyway else not value and value == DEFAULTS[key]
