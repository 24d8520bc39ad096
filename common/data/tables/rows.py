"""A text file's rows and cells, as spreadsheets and scripts save them."""

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO, TypeVar

from fedspike.common.data.kinds import KINDS
from fedspike.common.data.kinds.kind import Kind
from fedspike.common.data.names import PARTS
from fedspike.common.errors import DamagedFileError, InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
MAX_BYTES = 256 * 2**20
# A path may hold spaces, so it reaches to its extension.
ENDS = "|".join(map(re.escape, sorted({suffix for kind in KINDS.values() for suffix in kind.suffixes})))
SPACED = re.compile(rf"(.*?(?:{ENDS}))\s+(.*)", re.IGNORECASE)
START_BYTES = 2**16

Read = TypeVar("Read")
Row = tuple[int, list[str]]  # a line's number and its cells


def decoded(path: Path, read: Callable[[TextIO], Read]) -> Read:
    """What `read` makes of the text, in the first encoding that fits. UTF-16 says so in its first two bytes."""
    try:
        with open(path, "rb") as file:
            is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        for encoding in ["utf-16"] if is_wide else ["utf-8-sig", "cp1252"]:
            with suppress(UnicodeError), open(path, encoding=encoding) as text:
                if "\0" not in text.read(START_BYTES):
                    text.seek(0)
                    return read(text)
    except OSError as error:
        raise DamagedFileError(f"Cannot read {path}: {error.strerror}.") from None
    raise DamagedFileError(f"{path} is not text that can be read. Save it as CSV in UTF-8.")


def as_csv(path: Path, read: Callable[[TextIO], Read]) -> Read:
    """The same, with JSON lines written as CSV first."""
    if path.suffix.lower() != ".jsonl":
        return decoded(path, read)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells for _, cells in read_rows(path))
    text.seek(0)
    return read(text)


def first_rows(path: Path) -> list[Row]:
    """A look at its start. Whatever is wrong with the file is left for its reader to say."""
    with suppress(InputError):
        if os.path.isfile(path):
            return _rows(decoded(path, lambda text: "".join(text.readlines(START_BYTES)[:4])), path)[:2]
    return []


def lists_files(path: Path, kind: Kind) -> bool:
    return any(kind.names_a_sample(cell) for _, cells in first_rows(path) for cell in cells)


def read_rows(path: Path) -> list[Row]:
    """Less the empty ones. JSON lines get their keys as a first row."""
    if os.path.isfile(path) and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a table.")
    return _rows(decoded(path, lambda text: text.read()), path)


def _rows(text: str, path: Path) -> list[Row]:
    rows = _json_rows(text, path) if path.suffix.lower() == ".jsonl" else _separated_rows(text, path)
    return [row for row in rows if any(row[1])]


def _separated_rows(text: str, path: Path) -> list[Row]:
    stated = re.match(r'"?sep=([,;\t|])"?[\r\n]', text)
    first = re.sub(r'"[^"]*"', "", re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0])
    delimiter = stated[1] if stated else max("\t;,|", key=first.count)
    if not stated and delimiter not in first:
        return _spaced_rows(text)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader][bool(stated) :]
    except csv.Error as error:
        raise DamagedFileError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _spaced_rows(text: str) -> list[Row]:
    """What follows the path is the label, spaces and all, unless the headings or a last word for the split say more."""
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), start=1) if line.strip()}
    matches = {number: SPACED.fullmatch(line) for number, line in lines.items()}
    first = min(lines, default=0)
    tails = (match[2].split() if match else [] for match in matches.values())
    ends_in_split = all(len(tail) > 1 and tail[-1] in PARTS for tail in tails)
    further = int(ends_in_split) if matches.get(first) else max(0, len(lines.get(first, "").split()) - 2)
    return [
        (number, [match[1], *match[2].rsplit(None, further)] if match else lines[number].split())
        for number, match in matches.items()
    ]


def _json_rows(text: str, path: Path) -> list[Row]:
    records = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records[number] = {**json.loads(line.strip() or "{}")}
        except (ValueError, TypeError, RecursionError):
            raise DamagedFileError(f"{path}, line {number} is not a JSON object.") from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))

    def cells(record: dict[str, object]) -> list[str]:
        return ["" if record.get(key) is None else str(record[key]).strip() for key in keys]

    return [(0, keys), *((number, cells(record)) for number, record in records.items())]
