"""A CSV file that names each image and its label, and perhaps its split and its owner, as spreadsheets save one."""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from fedspike.common.data.dataset import Source
from fedspike.common.data.fitting import Fit
from fedspike.common.data.folder import EXTENSIONS, PART_NAMES
from fedspike.common.data.listing import Item, natural, read_listing
from fedspike.common.errors import InputError, some
from fedspike.common.events import Observer

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 256 * 2**20
HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "img"),
    "label": ("label", "class", "classname", "category", "target"),
    "split": ("split", "set", "subset"),
}
PARTS = {name: part for part, names in PART_NAMES.items() for name in names}

Row = tuple[int, list[str]]  # a line's number and its cells


def read_table(path: Path, owner_column: str, fit: Fit, observe: Observer) -> Source:
    """In the order of a folder with the same images, so the order of the rows changes nothing."""
    rows = _rows(path)
    columns = _columns(path, rows, owner_column)
    listing: dict[str, list[Item]] = {part: [] for part in PART_NAMES}
    seen: dict[Path, int] = {}
    for line, cells in rows:
        where = f"{path}, line {line}"
        row = {name: cells[index] if index < len(cells) else "" for name, index in columns.items()}
        if _swallows_lines(cells, row.values()):
            raise InputError(f"{where} ends a cell of several lines. Is a quote left open above it?")
        if empty := [name for name in ("file", "label", "split") if row.get(name) == ""]:
            raise InputError(f"{where} has no {empty[0]}. Fill it in, or remove the line.")
        if (part := PARTS.get(row.get("split", "train").lower())) is None:
            raise InputError(f"{where}: the split is {row['split'][:80]!r}, but it must be train, val or test.")
        image = _image(path.parent, row["file"], where)
        if seen.setdefault(image, line) != line:
            raise InputError(f"{path} names {image} twice, on lines {seen[image]} and {line}. Keep one.")
        listing[part].append(Item(image, _name(row["label"]), _name(row.get("owner", "")) or None))
    for items in listing.values():
        items.sort(key=lambda item: (natural(item.label), [_name(part) for part in item.path.parts]))
    return read_listing(path, {part: items for part, items in listing.items() if items}, fit, observe)


def _swallows_lines(cells: list[str], used: Iterable[str]) -> bool:
    """A column of notes may hold line breaks, unless its further lines name images."""
    further = [line for cell in cells for line in cell.lower().splitlines()[1:]]
    return any(len(cell.splitlines()) > 1 for cell in used) or any(
        end in line for line in further for end in EXTENSIONS
    )


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a list of images.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            if "\0" not in (text := content.decode(encoding)):
                return text
        except UnicodeError:
            continue
    raise InputError(f"{path} is not text that can be read. Save it as CSV in UTF-8.")


def _rows(path: Path) -> list[Row]:
    text = _text(path)
    stated = re.match(r'"?sep=([,;\t|])"?[\r\n]', text)
    first = re.sub(r'"[^"]*"', "", re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0])
    delimiter = stated[1] if stated else max("\t;,", key=first.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None
    return [row for row in rows[bool(stated) :] if any(row[1])]


def _columns(path: Path, rows: list[Row], owner_column: str) -> dict[str, int]:
    """Each column's place. Takes the line of headings out of `rows`, if there is one."""
    columns = {"file": 0, "label": 1}
    if rows and Path(rows[0][1][0]).suffix.lower() not in EXTENSIONS:
        given = rows.pop(0)[1]
        headings = [_bare(cell) for cell in given]
        wanted = HEADINGS | {"owner": (_bare(owner_column),)}
        places = {key: [headings.index(name) for name in names if name in headings] for key, names in wanted.items()}
        columns = {key: found[0] for key, found in places.items() if found}
        if missing := [key for key in ("file", "label") if key not in columns]:
            raise InputError(f"{path} has no column called {missing[0]}. Its columns are: {some(given, 10)[:300]}.")
    if not rows:
        raise InputError(f"{path} names no images. Write a line such as `cats/1.jpg,cat` for each.")
    return columns


def _bare(heading: str) -> str:
    return re.sub(r"[\s_-]", "", _name(heading).lower())


def _name(cell: str) -> str:
    """A spreadsheet may save the label 3 as 3.0."""
    return re.sub(r"^(\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", cell))


def _image(folder: Path, name: str, where: str) -> Path:
    slashed = name.replace("\\", "/")
    for spelling in (name, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)):
        if os.path.isfile(folder / spelling):
            return Path(os.path.normpath(folder / spelling))
    raise InputError(
        f"{where}: there is no image at {str(folder / slashed)[:300]}. Paths count from the file's folder."
    )
