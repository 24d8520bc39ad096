"""A text file's rows and cells, as spreadsheets and scripts save them."""

import csv
import io
import json
import re
from pathlib import Path

import charset_normalizer

from fedspike.common.data.images import EXTENSIONS
from fedspike.common.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_BYTES = 256 * 2**20
# A path may hold spaces, so it reaches to its extension.
SPACED = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, sorted(EXTENSIONS)))}))\s+(.*)", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line's number and its cells


def read_rows(path: Path) -> list[Row]:
    """Less the empty ones. JSON lines get their keys as a first row."""
    text = _text(path)
    rows = _json_rows(text, path) if path.suffix.lower() == ".jsonl" else _separated_rows(text, path)
    return [row for row in rows if any(row[1])]


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a list of images.")
        found = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=100).best()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if found is None or "\0" in str(found):
        raise InputError(f"{path} is not text that can be read. Save it as CSV in UTF-8.")
    return str(found)


def _separated_rows(text: str, path: Path) -> list[Row]:
    stated = re.match(r'"?sep=([,;\t|])"?[\r\n]', text)
    first = re.sub(r'"[^"]*"', "", re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0])
    delimiter = stated[1] if stated else max("\t;,|", key=first.count)
    if not stated and delimiter not in first:
        lines = enumerate(map(str.strip, text.splitlines()), start=1)
        return [(n, list(found.groups()) if (found := SPACED.fullmatch(line)) else line.split()) for n, line in lines]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader][bool(stated) :]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _json_rows(text: str, path: Path) -> list[Row]:
    records = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            records[number] = {**json.loads(line.strip() or "{}")}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{path}, line {number} is not a JSON object.") from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    cells = [(n, ["" if own.get(key) is None else str(own[key]).strip() for key in keys]) for n, own in records.items()]
    return [(0, keys), *cells]
