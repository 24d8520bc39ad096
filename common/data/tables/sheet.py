"""A table of readings as columns of numbers. Arrow reads it a block at a time, so its text is never held whole."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.kinds.reader import LARGEST
from fedspike.common.data.tables.columns import clean
from fedspike.common.data.tables.dialect import COMMENT, STAMP, Dialect, dialect_of, kind_of, number
from fedspike.common.data.tables.headings import marks_in
from fedspike.common.data.tables.rows import START_BYTES, as_csv
from fedspike.common.errors import DamagedFileError

BLOCK_CELLS = 2**17
TIME_OF_DAY = r"(?:(?P<hours>\d{1,2}):)?(?P<minutes>\d\d):(?P<seconds>\d\d(?:[.,:]\d{1,9})?)"


@dataclass(eq=False)
class Column:
    name: str  # its heading, or else its number
    kind: str  # "number"; "time", in seconds; or "text", as a code for each word
    mark: str | None = None  # such as "label"
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    words: dict[int, str] = field(default_factory=dict)  # by code, of a mark
    fault: tuple[int, str] | None = None  # the line and the cell of the first that is no reading


@dataclass
class Sheet:
    file: Path
    has_headings: bool
    columns: list[Column]
    passed: int  # lines that are no readings
    lines: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each row
    pauses: list[int] = field(default_factory=list)  # the lines that are blank, a message or the headings


def read_sheet(file: Path, config: DataConfig) -> Sheet:
    try:
        return as_csv(file, lambda text: _read(text, file, config))
    except (csv.Error, pa.ArrowInvalid) as error:
        raise DamagedFileError(f"{file} cannot be read as a table ({error}). Is a quote left open?") from None


def _read(text: TextIO, file: Path, config: DataConfig) -> Sheet:
    head = text.readlines(START_BYTES)
    dialect = dialect_of(head, config.read_by == "values")
    if not dialect.rows:
        raise DamagedFileError(f"{file} has no readings.")
    marks, columns = marks_in(dialect, config, file), []
    for place, name in enumerate(dialect.headings or map(str, range(1, len(dialect.rows[0]) + 1))):
        kinds = [kind_of(row[place]) for row in dialect.rows if any(row[place : place + 1])]
        kind = "text" if place in marks else statistics.mode(kinds or ["number"])
        columns.append(Column(name, kind, marks.get(place)))
    sheet = Sheet(file, bool(dialect.headings), columns, dialect.passed)
    blocks: list[list[np.ndarray]] = [[] for _ in columns]
    numbers = []
    for block, lines in _blocks(itertools.chain(head[dialect.start :], text), dialect, sheet):
        numbers.append(lines)
        for column, cells, own in zip(columns, _cells(block, dialect, len(columns)), blocks, strict=True):
            own.append(_converted(cells, column, lines))
    for column in columns:
        column.values = np.concatenate(blocks.pop(0))
    sheet.lines = np.concatenate(numbers)
    return sheet


def _blocks(source: Iterator[str], dialect: Dialect, sheet: Sheet) -> Iterator[tuple[list[str], np.ndarray]]:
    """The lines of readings as plain CSV, with their numbers."""
    delimiter, width, start = dialect.delimiter, len(sheet.columns), dialect.start + 1
    heading = re.escape(next(filter(None, dialect.headings), "#"))
    odd_start = re.compile(rf'\n(?![\d-])[ \t"{delimiter}]*+(?:\n|(?<!\n)\Z|{heading}|[#/%])')
    odd_count = re.compile(r'(?m)^(?:[^"\n]*+"[^"\n]*+")*+[^"\n]*+"')

    def is_plain(lines: list[str]) -> bool:
        text, counts = "\n" + "".join(lines), set(map(str.count, lines, itertools.repeat(delimiter)))
        return counts == {width - 1} and not odd_start.search(text) and not ('"' in text and odd_count.search(text))

    while block := list(itertools.islice(source, 1 + BLOCK_CELLS // width)):
        if dialect.is_plain and is_plain(block):
            yield block, np.arange(start, start := start + len(block), dtype=np.int32)
            continue
        counter, rest, kept = itertools.count(start), iter(block), {}
        for line, place in zip(rest, counter, strict=False):
            further = (own for own, _ in zip(itertools.chain(rest, source), counter, strict=False))
            kept[place] = (
                line if dialect.is_plain and is_plain([line]) else _tidied(line, further, place, dialect, sheet)
            )
        start = next(counter)
        if kept := {place: line for place, line in kept.items() if line}:
            yield list(kept.values()), np.fromiter(kept, np.int32)


def _tidied(line: str, further: Iterator[str], place: int, dialect: Dialect, sheet: Sheet) -> str:
    """Empty if it is no reading, which is then noted in the sheet."""
    is_comment, stamps, width = COMMENT.match(line), bool(STAMP.match(line)), len(sheet.columns)
    cells = dialect.cells(line, () if is_comment else further)
    if is_comment and not (len(cells) == width and sheet.columns[0].kind == "text") and cells != dialect.headings:
        sheet.passed += 1  # though a label may be "#", and a heading start with it
        return ""
    is_message = any(cells) and len(cells) < width and all(kind_of(cell) == "text" for cell in cells[stamps:])
    if is_message or not any(cells) or cells[stamps:] == dialect.headings[stamps:]:
        sheet.pauses.append(place)
        sheet.passed += is_message
        return ""
    if len(cells) < width or any(cells[width:]):
        raise DamagedFileError(f"{sheet.file}, line {place} does not have the {width} cells of the first line.")
    quoted = ('"' + cell.replace('"', '""').replace("\n", " ") + '"' for cell in cells[:width])
    return dialect.delimiter.join(quoted) + "\n"


def _cells(block: list[str], dialect: Dialect, width: int) -> list[pa.Array]:
    content, names = "".join(block).encode() + b"\n", list(map(str, range(width)))
    if b"\0" in content:
        raise UnicodeError
    table = pyarrow.csv.read_csv(
        io.BytesIO(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if len(table) != len(block):
        raise csv.Error("some of its lines run together")
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]


def _converted(cells: pa.Array, column: Column, lines: np.ndarray) -> np.ndarray:
    if column.kind == "text":
        coded = cells.dictionary_encode()
        found = [clean(re.sub(r'^"(.*)"$', r"\1", word)) for word in coded.dictionary.to_pylist()]
        codes = [hash(word) >> 2 for word in found]
        column.words |= dict(zip(codes, found, strict=True)) if column.mark else {}
        values = np.array(codes)[np.from_dlpack(coded.indices).astype(int)]
    else:
        values = _numbers(cells) if column.kind == "number" else _seconds(cells)
    if not column.fault and len(bad := np.flatnonzero(~(np.abs(values) <= LARGEST) | (column.kind != "number"))):
        column.fault = int(lines[bad[0]]), cells[bad[0]].as_py()
    return values


def _numbers(cells: pa.Array) -> np.ndarray:
    """NaN where a cell is none."""
    with suppress(pa.ArrowInvalid):
        return np.array(np.from_dlpack(pc.replace_substring(cells, ",", ".").cast(pa.float64())))
    return np.array([number(cell.strip('"')) for cell in cells.to_pylist()], float)


def _seconds(cells: pa.Array) -> np.ndarray:
    """ISO 8601, or else the time of day, since a date may have its day or its month first. NaN if unread."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return np.from_dlpack(cells.cast(pa.timestamp("ns", zone)).cast(pa.int64())).astype(np.int64) // 1000 / 1e6
    hours, minutes, seconds = map(pc.extract_regex(cells, TIME_OF_DAY).field, range(3))
    return (
        3600 * _numbers(pc.utf8_lpad(hours, 1, "0"))
        + 60 * _numbers(minutes)
        + _numbers(pc.replace_substring(seconds, ":", "."))
    )
