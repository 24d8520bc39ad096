"""Which column of a table holds the file, the label, the split and the owner."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.names import PARTS, words
from fedspike.common.data.request import Request
from fedspike.common.errors import InputError, some

HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "img", "audio", "wav"),
    "label": ("label", "class", "classname", "category", "target", "classid", "labels", "labelid", "categoryid"),
    "split": ("split", "set", "subset"),
}
MARKS = {
    "label": ("activity", "activityid", "gesture"),
    "owner": ("subject", "subjectid", "user", "userid", "participant", "participantid", "speaker", "speakerid"),
    "recording": ("recording", "recordingid", "session", "experiment", "trial", "seriesid"),
}


class Columns(NamedTuple):
    places: dict[str, int]  # of "file", and of "label", "split" and "owner" where there are such
    one_hot: dict[int, str]  # in place of a label: a column of 0 and 1 for each class
    guessed: bool = False  # the label's heading says nothing


def clean(cell: str) -> str:
    """A spreadsheet may save the label 3 as 3.0."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", cell))


def known_places(headings: Sequence[str], config: DataConfig, origin: object) -> dict[str, int]:
    """Of the columns whose headings say what they are."""
    known = [bare(heading) for heading in headings]
    wanted = HEADINGS | {"owner": (bare(config.owner_column),)}
    if config.label_column:
        wanted["label"] = (bare(config.label_column),)
        if bare(config.label_column) not in known:
            raise InputError(
                f"{origin} has no column called {config.label_column} (data.label_column). {listed(headings)}"
            )
    places = {key: [known.index(name) for name in names if name in known] for key, names in wanted.items()}
    return {key: found[0] for key, found in places.items() if found}


def find_columns(headings: Sequence[str], rows: Sequence[Sequence[str]], request: Request, origin: object) -> Columns:
    """Where the headings do not say, the cells may: names of files, a block of 0 and 1, or the one column left."""
    kind, places = request.kind, known_places(headings, request.config, origin)
    places = _split_column(rows, len(headings), places) | places
    if "file" not in places:
        free = [index for index in range(len(headings)) if index not in places.values()]
        files = [index for index in free if kind.names_a_sample(rows[0][index])]
        ids = [index for index in free if {"id", "image", "img", "name"} & set(words(headings[index]))]
        if not (files or ids):
            raise InputError(f"{origin} has no column called file, and none that names {kind.one}s. {listed(headings)}")
        places["file"] = (files or ids)[0]
    if "label" in places:
        return Columns(places, {})
    others = [index for index, name in enumerate(headings) if name and index not in places.values()]
    values = {index: {clean(row[index]) for row in rows} for index in others}
    if others[1:] and all(own <= {"0", "1"} for own in values.values()):
        return Columns(places, {index: clean(headings[index]) for index in others}, guessed=True)
    if len(others) == 1 and 1 < len(values[others[0]]) <= len(rows) / 2:
        return Columns(places | {"label": others[0]}, {}, guessed=True)
    raise no_label(headings, origin)


def headless_columns(rows: Sequence[Sequence[str]]) -> Columns:
    places = {"file": 0, "label": 1}
    return Columns(places | _split_column(rows, min(map(len, rows)), places), {})


def _split_column(rows: Sequence[Sequence[str]], width: int, taken: dict[str, int]) -> dict[str, int]:
    """One that holds nothing but the names of two or more splits."""
    for index in sorted(set(range(width)).difference(taken.values())):
        parts = {PARTS.get(row[index].lower()) for row in rows}
        if None not in parts and len(parts) > 1:
            return {"split": index}
    return {}


def part_called(cell: str | None, where: str) -> str | None:
    """`cell` is None where a table has no column for the split."""
    if cell is not None and cell.lower() not in PARTS:
        raise InputError(f"{where}: the split is {cell[:80]!r}, but it must be train, val or test.")
    return cell and PARTS[cell.lower()]


def no_headings(origin: object) -> InputError:
    return InputError(
        f"{origin} has no headings, so nothing says which column is what. Add a first line such as "
        "subject,label,time,x,y,z. Each row below it must be one reading."
    )


def no_label(headings: Sequence[str], origin: object) -> InputError:
    if not headings:
        return no_headings(origin)
    return InputError(f"{origin} has no column called label. {listed(headings)} Name one with data.label_column.")


def bare(heading: str) -> str:
    return re.sub(r"[\s_-]", "", clean(heading).lower())


def listed(headings: Sequence[str]) -> str:
    return f"Its columns are: {some(headings, 10)[:300]}."
