"""A source's files, with the class and the owner of each."""

from pathlib import Path
from typing import Any, NamedTuple

from fedspike.common.data.names import name_of

CACHE_FROM = 200  # samples; fewer decode in a moment
PROGRESS_SECONDS = 3


class Item(NamedTuple):
    file: Any  # a path, or what stands for one in a table or an array
    label: str
    owner: str | None = None
    fold: str | None = None
    folder: str = ""  # within the source, for a file that holds its own labels

    @property
    def name(self) -> str | None:
        """The same wherever the source lies, and whether folders or a table give the labels. None if it is no file."""
        if not isinstance(self.file, Path):
            return None
        return "/".join([self.label or self.folder, self.owner or "", name_of(self.file).rpartition(".")[0]])


Listing = dict[str, list[Item]]  # by part
