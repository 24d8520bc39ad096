"""Settings laid over one another, with a record of which of them the user has set."""

from contextlib import suppress
from typing import NamedTuple

from fedspike.common import plugins
from fedspike.common.config.checking import KEYS, build
from fedspike.common.config.parsing import Settings
from fedspike.common.config.schema import Config
from fedspike.common.config.versions import is_spelt_out

FOLLOW = "partition.follow_owners"
ON_THE_COMMAND_LINE = "on the command line"


class Layer(NamedTuple):
    where: str  # such as "in mine.yaml"
    own: Settings
    settings: Settings  # its own, over all that lay under it
    is_file: bool


class Layers(NamedTuple):
    settings: Settings = {}  # noqa: RUF012
    given: dict[str, Layer] = {}  # noqa: RUF012

    def under(self, over: Settings, where: str, is_file: bool = False) -> "Layers":
        """Of a file that spells out every key, only the parts' own settings count as given, since any may be a typo."""
        kept = {key: value for key, value in self.settings.items() if not self._leaves_with_its_part(key, over)}
        layer = Layer(where, over, _with_owners_followed(kept, over), is_file)
        spelt_out = is_file and is_spelt_out(over)
        given = {
            key: earlier._replace(settings=layer.settings) if earlier.where == where else earlier  # a sweep's axes
            for key, earlier in self.given.items()
            if key in kept and key not in over
        }
        return Layers(layer.settings, given | {key: layer for key in over if not (spelt_out and key in KEYS)})

    def build(self) -> Config:
        return build(self.settings).with_given(self.given)

    def _leaves_with_its_part(self, key: str, over: Settings) -> bool:
        """A setting that was written beside one part's name is not handed on to another part."""
        if key in KEYS:
            return False
        chooser = next(own for own in plugins.KEYS.values() if own.startswith(key.partition(".")[0] + "."))
        is_beside = key not in self.given or chooser in self.given[key].own
        return is_beside and chooser in over and over[chooser] != self.settings.get(chooser)


def _with_owners_followed(under: Settings, over: Settings) -> Settings:
    """The number of clients follows the data's owners with partition.scheme=owner, unless someone has set it."""
    settings = under | over
    if FOLLOW not in over and "federation.clients" in over:
        settings[FOLLOW] = False
    elif FOLLOW not in over and over.get("partition.scheme") == "owner":
        settings.setdefault(FOLLOW, True)
    elif FOLLOW not in over and "partition.scheme" in over and FOLLOW in under:
        settings[FOLLOW] = False
    if (
        str(settings.get(FOLLOW)).lower() == "true"
        and "federation.per_round" in over
        and "federation.clients" not in over
    ):
        with suppress(TypeError, ValueError):  # which `build` explains
            sizes = settings.get("federation.clients", 1), over["federation.per_round"]
            settings["federation.clients"] = max(map(int, sizes))
    return settings
