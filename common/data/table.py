"""A table that names each image and its label, and perhaps its split and its owner."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.columns import Columns, clean, find_columns, names_an_image
from fedspike.common.data.dataset import Source
from fedspike.common.data.images import EXTENSIONS
from fedspike.common.data.listing import Item, Listing, read_listing
from fedspike.common.data.names import PARTS, beside_part, name_of, natural, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.rows import Row, read_rows
from fedspike.common.errors import InputError

MAX_DEPTH = 4  # of the folders in which an image is looked for by its name
MAX_PROBLEMS = 100


class Line(NamedTuple):
    item: Item
    part: str | None  # where the table has a column for it


@dataclass
class Table:
    path: Path
    lines: dict[Path, Line] = field(default_factory=dict)
    problems: list[InputError] = field(default_factory=list)  # of the lines that could not be used


def read_table(path: Path, request: Request) -> Source:
    table = parse_table(path, read_rows(path), request.config)
    for problem in table.problems:
        raise problem
    return read_listing(path, in_order((line.part or "train", line.item) for line in table.lines.values()), request)


def in_order(items: Iterable[tuple[str, Item]]) -> Listing:
    """That of a folder with the same images, so the order of the rows changes nothing."""
    listing: Listing = {}
    for part, item in items:
        listing.setdefault(part, []).append(item)
    for own in listing.values():
        own.sort(key=lambda item: (natural(item.label), [clean(name) for name in Path(str(item.file)).parts]))
    return listing


def parse_table(path: Path, rows: list[Row], config: DataConfig) -> Table:
    headless = bool(rows) and names_an_image(rows[0][1][0])
    if not (body := rows if headless else rows[1:]):
        raise InputError(f"{path} names no images. Write a line such as `cats/1.jpg,cat` for each.")
    width = max(2, len(rows[0][1]))
    body = [(number, cells + [""] * (width - len(cells))) for number, cells in body]
    columns = Columns({"file": 0, "label": 1}, {})
    if not headless:
        columns = find_columns(rows[0][1], [cells for _, cells in body], config, path)
    table, finder = Table(path), _Finder(path, body[0][1][columns.places["file"]])
    numbers: dict[Path, int] = {}
    for number, cells in body:
        try:
            image, line = _line(cells, columns, finder, config, f"{path}, line {number}")
            if numbers.setdefault(image, number) != number:
                raise InputError(f"{path} names {image} twice, on lines {numbers[image]} and {number}. Keep one.")
            table.lines[image] = line
        except InputError as problem:
            table.problems.append(problem)
        if len(table.problems) >= MAX_PROBLEMS:
            break
    return table


def _line(cells: list[str], columns: Columns, finder: "_Finder", config: DataConfig, where: str) -> tuple[Path, Line]:
    row = {name: cells[index] for name, index in columns.places.items()}
    if _swallows_lines(cells, row.values()):
        raise InputError(f"{where} ends a cell of several lines. Is a quote left open above it?")
    if columns.one_hot:
        marked = [name for index, name in columns.one_hot.items() if clean(cells[index]) == "1"]
        if marked[1:]:
            raise InputError(f"{where} has the classes {' and '.join(marked[:5])}, but an image may have only one.")
        row["label"] = "".join(marked)
    if not row["label"] and "" not in config.skip_classes:
        raise InputError(
            f"""{where} has no label. Fill it in, or leave such lines out with 'data.skip_classes=[""]'."""
        )
    if empty := [name for name in ("file", "split") if row.get(name) == ""]:
        raise InputError(f"{where} has no {empty[0]}. Fill it in, or remove the line.")
    part = PARTS.get(row.get("split", "").lower())
    if "split" in row and part is None:
        raise InputError(f"{where}: the split is {row['split'][:80]!r}, but it must be train, val or test.")
    image = finder.image(row["file"], part, where)
    return image, Line(Item(image, clean(row["label"]), clean(row.get("owner", "")) or None), part)


def _swallows_lines(cells: list[str], used: Iterable[str]) -> bool:
    """A column of notes may hold line breaks, unless its further lines name images."""
    further = "".join(line for cell in cells for line in cell.lower().splitlines()[1:])
    return any(len(cell.splitlines()) > 1 for cell in used) or any(end in further for end in EXTENSIONS)


class _Finder:
    """Paths count from the table's folder. If its first does not, each is looked for below that folder by its end."""

    def __init__(self, table: Path, first: str) -> None:
        self.folder, self.part = table.parent, part_in(table.stem)
        self.searches = self._exact(first) is None

    def image(self, name: str, part: str | None, where: str) -> Path:
        slashed = unicodedata.normalize("NFC", name.replace("\\", "/"))
        found = [exact] if (exact := self._exact(name)) else self._search(slashed, part) if self.searches else []
        if found[1:]:
            raise InputError(f"{where}: {name[:300]} may be {found[0]} or {found[1]}. Write its folder before it.")
        if not found:
            place = str(self.folder / slashed)[:300]
            raise InputError(f"{where}: there is no image at {place}. Paths count from the file's folder.")
        return found[0]

    def _exact(self, name: str) -> Path | None:
        slashed = name.replace("\\", "/")
        spellings = name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)
        found = next((path for own in spellings if os.path.isfile(path := self.folder / own)), None)
        return found and Path(os.path.normpath(found))

    def _search(self, name: str, part: str | None) -> list[Path]:
        """The name may lack its extension and outer folders, or begin with those of another machine."""
        *outer, last = PurePosixPath(name).parts or [""]
        found = []
        for path in self._by_name.get(last, ()):
            folders = [name_of(Path(own)) for own in path.relative_to(self.folder).parts[:-1]]
            if all(ours == theirs for ours, theirs in zip(reversed(folders), reversed(outer), strict=False)):
                found.append((path, next((part_in(own) for own in folders if not beside_part(own)), None)))
        wanted = self.part or part or "train"
        fitting = [path for path, lies_in in found if lies_in in (None, wanted)]
        return fitting or [path for path, lies_in in found if part and lies_in == "train"]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for folder, inner, files in os.walk(self.folder):
            deeper = len(Path(folder).relative_to(self.folder).parts) < MAX_DEPTH
            inner[:] = sorted(name for name in inner if deeper and not name.startswith((".", "__MACOSX")))
            for path in (Path(folder, name) for name in sorted(files) if names_an_image(name)):
                for key in (name_of(path), name_of(path).rpartition(".")[0]):
                    index.setdefault(key, []).append(path)
        return index
