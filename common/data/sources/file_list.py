"""A table that names each file and its label, and perhaps its split and its owner."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.dataset import Source
from fedspike.common.data.kinds import kind_named
from fedspike.common.data.kinds.reader import Item, Listing
from fedspike.common.data.names import ABOUT, natural, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.sources.decoding import read_listing
from fedspike.common.data.sources.file_search import Finder
from fedspike.common.data.tables.columns import MARKS, Columns, bare, clean, find_columns, headless_columns, part_called
from fedspike.common.data.tables.rows import Row, read_rows
from fedspike.common.errors import InputError

MAX_PROBLEMS = 100
FOLD = re.compile("fold(?!er)", re.IGNORECASE)


class Line(NamedTuple):
    item: Item
    part: str | None  # where the table has a column for it


@dataclass
class Table:
    path: Path
    lines: dict[Path, Line] = field(default_factory=dict)
    unlabelled: dict[Path, Line] = field(default_factory=dict)  # of a bare list of files
    problems: list[InputError] = field(default_factory=list)  # of the lines that could not be used
    has_labels: bool = False
    guessed: bool = False  # no heading said which column has them


def read_table(path: Path, request: Request) -> Source:
    root = path.absolute().parent.parent if path.absolute().parent.name.lower() in ABOUT else path.parent
    table = parse_table(path, read_rows(path), request, root)
    for problem in table.problems:
        raise problem
    listing = in_order((line.part or "train", line.item) for line in table.lines.values())
    return read_listing(path, listing, request)


def in_order(items: Iterable[tuple[str, Item]]) -> Listing:
    """That of a folder with the same files, so the order of the rows changes nothing."""
    listing: Listing = {}
    for part, item in items:
        listing.setdefault(part, []).append(item)
    for own in listing.values():
        own.sort(key=lambda item: (natural(item.label or ""), list(map(clean, Path(str(item.file)).parts))))
    return listing


def parse_table(path: Path, rows: list[Row], request: Request, root: Path) -> Table:
    headless = bool(rows) and request.kind.names_a_sample(rows[0][1][0])
    if not (body := rows if headless else rows[1:]):
        raise InputError(f"{path} names no {request.kind.one}s. Write a line such as `cats/1.jpg,cat` for each.")
    width = max(2, len(rows[0][1]))
    body = [(number, cells + [""] * (width - len(cells))) for number, cells in body]
    cells_only = [cells for _, cells in body]
    columns = headless_columns(cells_only) if headless else find_columns(rows[0][1], cells_only, request, path)
    has_labels = bool(columns.one_hot) or any(cells[columns.places["label"]] for cells in cells_only)
    table = Table(path, has_labels=has_labels, guessed=columns.guessed)
    finder = Finder(path, cells_only[0][columns.places["file"]], root, request.kind)
    if not headless and request.config.hold_out == "groups":
        columns = columns._replace(places=_groups_in(rows[0][1], columns) | columns.places)
    if not has_labels and part_in(path.stem):
        for number, cells in body:
            with suppress(InputError):  # only some of a published dataset may have been kept
                file = finder.file(cells[columns.places["file"]], None, f"{path}, line {number}")
                table.unlabelled[file] = Line(Item(file, ""), None)
    numbers: dict[Path, int] = {}
    for number, cells in body:
        try:
            file, line = _line(cells, columns, finder, request.config, f"{path}, line {number}")
            if columns.places.get("label") == width - 1 and any(cells[width:]):
                raise InputError(f"{path}, line {number} has more cells than the first. Put the label in quotes.")
            if numbers.setdefault(file, number) != number:
                raise InputError(f"{path} names {file} twice, on lines {numbers[file]} and {number}. Keep one.")
            table.lines[file] = line
        except InputError as problem:
            table.problems.append(problem)
        if len(table.problems) >= MAX_PROBLEMS:
            break
    return table


def _groups_in(headings: list[str], columns: Columns) -> dict[str, int]:
    """The places of the owner and the fold. The clips of one recording are kept together as a fold is."""
    taken = {*columns.places.values(), *columns.one_hot}
    free = {bare(name): place for place, name in enumerate(headings) if place not in taken}
    wanted = {"owner": MARKS["owner"], "fold": (*filter(FOLD.search, free), *MARKS["recording"])}
    return {key: free[name] for key, names in wanted.items() for name in reversed(names) if name in free}


def _line(cells: list[str], columns: Columns, finder: Finder, config: DataConfig, where: str) -> tuple[Path, Line]:
    row = {name: cells[index] for name, index in columns.places.items()}
    if _swallows_lines(cells, row.values()):
        raise InputError(f"{where} ends a cell of several lines. Is a quote left open above it?")
    if columns.one_hot:
        marked = [name for index, name in columns.one_hot.items() if clean(cells[index]) == "1"]
        if marked[1:]:
            raise InputError(f"{where} has the classes {' and '.join(marked[:5])}, but a sample may have only one.")
        row["label"] = "".join(marked)
    if re.fullmatch(r"\[.*,.*\]", row["label"]):
        raise InputError(f"{where} has the classes {row['label'][:80]}, but a sample may have only one.")
    if not row["label"] and "" not in config.skip_classes:
        raise InputError(
            f"""{where} has no label. Fill it in, or leave such lines out with 'data.skip_classes=[""]'."""
        )
    if empty := [name for name in ("file", "split") if row.get(name) == ""]:
        raise InputError(f"{where} has no {empty[0]}. Fill it in, or remove the line.")
    part = part_called(row.get("split"), where)
    file = finder.file(row["file"], part, where)
    fold = clean(row.get("fold", file.parent.name if FOLD.match(file.parent.name) else "")) or None
    return file, Line(Item(file, clean(row["label"]), clean(row.get("owner", "")) or None, fold), part)


def _swallows_lines(cells: list[str], used: Iterable[str]) -> bool:
    """A column of notes may hold line breaks, unless its further lines name files."""
    further = " ".join(line for cell in cells for line in cell.splitlines()[1:])
    return any(len(cell.splitlines()) > 1 for cell in used) or any(map(kind_named, re.findall(r"\w\.\w+", further)))
