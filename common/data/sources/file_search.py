"""The file that a table's cell names."""

import operator
import os
import unicodedata
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedspike.common.data.kinds.kind import Kind
from fedspike.common.data.names import beside_part, is_hidden, name_of, part_in
from fedspike.common.errors import InputError

MAX_DEPTH = 4  # of the folders in which a file is looked for by its name


class Place(NamedTuple):
    path: Path
    folders: list[str]  # from the table's
    part: str | None  # that one of them is named for


class Finder:
    """Paths count from the table's folder. If its first does not, each is looked for below that folder by its end.

    For a table that lies apart from the samples, `root` takes the place of its folder.
    """

    def __init__(self, table: Path, first: str, root: Path, kind: Kind) -> None:
        self.kind = kind
        self.folder, self.part = table.parent, part_in(table.stem)
        if root != self.folder and not self._exact(first) and not self._search(first.replace("\\", "/"), None):
            self.folder = root
            del self._index, self._splits_share_names
        self.searches = self._exact(first) is None

    def file(self, name: str, part: str | None, where: str) -> Path:
        if exact := self._exact(name):
            return exact
        slashed = unicodedata.normalize("NFC", name.replace("\\", "/"))
        found = self._search(slashed, part) if self.searches else []
        if found[1:]:
            raise InputError(f"{where}: {name[:300]} may be {found[0]} or {found[1]}. Write its folder before it.")
        if not found:
            place = str(self.folder / slashed)[:300]
            raise InputError(f"{where}: there is no {self.kind.one} at {place}. Paths count from the file's folder.")
        return found[0]

    def _exact(self, name: str) -> Path | None:
        slashed = name.replace("\\", "/")
        spellings = name, slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
        found = next((path for own in spellings if os.path.isfile(path := self.folder / own)), None)
        return found and Path(os.path.normpath(found))

    def _search(self, name: str, part: str | None) -> list[Path]:
        """The name may lack its extension and outer folders, or begin with those of another machine."""
        *outer, last = PurePosixPath(name).parts or [""]
        keys = [(outer[-1], last), ("", last)] if outer else [(None, last)]
        found = [
            place
            for key in keys
            for place in self._index.get(key, ())
            if all(map(operator.eq, reversed(place.folders), reversed(outer)))
        ]
        if self._splits_share_names:  # so a file that one split lacks must not be taken from another
            wanted = self.part or part or "train"
            fitting = [place for place in found if place.part in (None, wanted)]
            found = fitting or [place for place in found if (wanted, place.part) == ("validation", "train")]
        return [place.path for place in found]

    @cached_property
    def _splits_share_names(self) -> bool:
        return any(len({place.part for place in places}) > 1 for places in self._index.values())

    @cached_property
    def _index(self) -> dict[tuple[str | None, str], list[Place]]:
        """By the innermost folder, or None for any; and the name, with and without its extension."""
        index: dict[tuple[str | None, str], list[Place]] = {}
        for folder, inner, files in os.walk(self.folder):
            folders = [name_of(Path(own)) for own in Path(folder).relative_to(self.folder).parts]
            part = next((part_in(own) for own in folders if part_in(own) and not beside_part(own)), None)
            visible = (name for name in sorted(inner) if not is_hidden(Path(name)))
            inner[:] = visible if len(folders) < MAX_DEPTH else ()
            for path in (Path(folder, name) for name in sorted(files) if self.kind.names_a_sample(name)):
                for name in (name_of(path), name_of(path).rpartition(".")[0]):
                    for parent in (None, "".join(folders[-1:])):
                        index.setdefault((parent, name), []).append(Place(path, folders, part))
        return index
