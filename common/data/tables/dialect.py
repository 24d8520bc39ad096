"""How a table of readings is written, as its first lines show: the delimiter, the headings, and what stands above."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

COMMENT = re.compile(r"\s*(#+|//|%+)\s*")
STAMP = re.compile(r"\[?((?:[\d-]{10}[ T])?\d\d:\d\d:\d\d(?:\.\d+)?)(?:\]| -?>) ?")  # as a serial monitor starts a line
TIME = re.compile(r"\d\d:\d\d|^\d{4}-\d\d-\d\d$")
LOOKED_AT = 100  # lines


class Dialect(NamedTuple):
    delimiter: str  # a space stands for any run of blanks
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()  # the first readings
    start: int = 0  # the lines before them
    passed: int = 0  # those of them that are neither blank nor the headings
    is_plain: bool = False  # a reader of CSV takes its lines as they are

    def cells(self, line: str, further: Iterable[str] = ()) -> list[str]:
        """A quote that is left open goes on in the `further` lines."""
        stamp = STAMP.match(line)
        line = line[stamp.end() if stamp else 0 :].rstrip("\n ")
        line = line if self.delimiter == ";" else line.removesuffix(";")
        rows = csv.reader(itertools.chain([line], further), delimiter=self.delimiter, skipinitialspace=True)
        cells = line.split() if self.delimiter == " " else [cell.strip() for cell in next(rows)]
        return [stamp[1], *cells] if stamp and any(cells) else cells


def number(cell: str) -> float | None:
    """A comma that is no delimiter is a decimal one."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def kind_of(cell: str) -> str:
    return "number" if not cell or number(cell) is not None else "time" if TIME.search(cell) else "text"


def dialect_of(lines: Sequence[str], by_values: bool = True) -> Dialect:
    """The readings start at the first line that looks like most. The headings are the wordiest line above it."""
    written = {place: line for place, line in enumerate(lines) if line.strip() and not COMMENT.match(line)}
    written = dict(itertools.islice(written.items(), LOOKED_AT))
    dialect = Dialect(_delimiter(list(written.values())))
    rows = {place: cells for place, line in written.items() if any(cells := dialect.cells(line))}
    if not rows:
        return dialect
    kinds = {place: tuple(map(kind_of, cells)) for place, cells in rows.items()}
    counts = Counter(own for own in kinds.values() if "number" in own) or Counter(kinds.values())
    usual = max(reversed(counts), key=lambda own: counts[own] * len(own))
    first = next(place for place in rows if kinds[place] == usual)
    above = [place for place in rows if place < first and len(rows[place]) >= min(2, len(usual))]
    wordy = [place for place in above if kinds[place].count("text") > usual.count("text")]
    top = max(wordy, key=lambda place: kinds[place].count("text"), default=None)
    if top is None and (_numbers_columns(rows, first) if by_values and "number" in usual else "text" in usual):
        top = first
    if top is None:
        start = next(place for place in rows if place == first or kinds[place] == ("number",) * len(usual))
        headings = _commented(lines[:start], dialect, len(usual))
    else:  # a further line of words gives the units
        measured = (place for place in rows if place > top and (place >= first or any(map(_is_number, rows[place]))))
        start, headings = next(measured, len(lines)), rows[top]
    passed = sum(bool(line.strip()) for line in lines[:start]) - bool(headings)
    is_plain = dialect.delimiter != " " and not (STAMP.match(lines[first]) or lines[first].rstrip().endswith(";"))
    body = [cells for place, cells in rows.items() if place >= start]
    return Dialect(dialect.delimiter, headings, body, start, passed, is_plain)


def _is_number(cell: str) -> bool:
    return number(cell) is not None


def _delimiter(lines: Sequence[str]) -> str:
    """A comma comes last, since it may be a decimal one."""
    if stated := lines and re.match(r'"?sep=([,;\t|])"?$', lines[0]):
        return stated[1]
    bare = [re.sub(r'"[^"]*"|;\s*$', "", line) for line in lines]
    found = next((own for own in "\t;|," if 2 * sum(own in line for line in bare) > len(bare)), None)
    if found == "," and "," not in bare[0] and all(map(_is_number, bare[-1].split())):
        return " "
    return found or next((own for own in "\t;|," if bare and own in bare[0] and len(bare) < 3), " ")


def _numbers_columns(rows: dict[int, list[str]], first: int) -> bool:
    """Whether that line is 0, 1, 2 and so on, above readings that are not whole."""
    own = [cell for cell in rows[first] if _is_number(cell)]
    counts_up = any(own == [str(start + place) for place in range(len(own))] for start in (0, 1))
    below = next((cells for place, cells in rows.items() if place > first), [])
    return counts_up and len(own) > 1 and all(not cell.lstrip("-").isdecimal() for cell in below[1:-1] or below)


def _commented(above: Sequence[str], dialect: Dialect, width: int) -> list[str]:
    """The headings, where they are the last comment, as NumPy writes them."""
    mark = COMMENT.match(above[-1]) if above else None
    cells = dialect.cells(above[-1][mark.end() :]) if mark else []
    return cells if len(cells) == width and any(cells) and not any(map(_is_number, cells)) else []
