"""A source's files, with the class and the owner of each."""

from typing import Any, NamedTuple

CACHE_FROM = 200  # samples; fewer decode in a moment
PROGRESS_SECONDS = 3


class Item(NamedTuple):
    file: Any  # a path, or what stands for one in a table or an array
    label: str
    owner: str | None = None


Listing = dict[str, list[Item]]  # by part
