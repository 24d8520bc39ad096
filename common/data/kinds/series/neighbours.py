"""What lies beside a table of readings: an app's notes, or the same recording from another sensor."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fedspike.common.data.kinds.reader import Item
from fedspike.common.data.names import ABOUT, words
from fedspike.common.errors import InputError

START_BYTES, LEAST_ROWS, PROBED = 2**16, 5, 20
SLACK = 0.05  # of a recording's rows, since its sensors start and stop one after the other
NUMBER = re.compile(rb"[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?")
SENSOR = re.compile(r"acc(?:el\w*)?|gyr(?:o\w*)?|magn?(?:et\w*)?|gravity|orientation")


def notes_among(items: Sequence[Item]) -> set[Path]:
    """Those that are named unlike any file of readings. So a damaged 7.csv beside 6.csv is no note."""
    alike: dict[tuple[str, ...], list[Path]] = {}
    for item in items:
        alike.setdefault(_words(item.file), []).append(item.file)
    readings = {name for name, own in alike.items() if any(map(_has_readings, own[:PROBED]))}
    headings = {line for name in readings for line in _start(alike[name][0])[:1]}
    others = [own for name, own in alike.items() if name not in readings]
    notes = {file for own in others if readings and headings.isdisjoint(_start(own[0])[:1]) for file in own}
    classes = {item.label for item in items if item.file not in notes} | {"", *ABOUT}  # no class may vanish
    return {item.file for item in items if item.file in notes and item.label in classes}


def refuse_sensors_apart(items: Sequence[Item]) -> None:
    """Read one after the other, they would pass for recordings of one sensor."""
    files = [item.file for item in items]
    nested = [item.file for item in items if item.file.parent.name != item.label]
    folders = [own for _, group in itertools.groupby(nested, lambda file: file.parent) if (own := list(group))[1:]]
    for groups in filter(None, (_twins(files, -1), _twins(nested, -2), folders)):
        if _name_sensors(groups[0]) or (items[0].label and _recorded_together(groups[:PROBED], nested)):
            raise InputError(
                f"{groups[0][0]} and {groups[0][1]} seem to be one recording, with a table for each sensor. Join them "
                "into one table with a column for each channel, or keep one sensor's. If they are separate "
                "recordings, set data.labels=folders."
            )


def _twins(files: Sequence[Path], place: int) -> list[list[Path]]:
    """Files whose paths differ only in the letters of one part."""
    groups: dict[tuple[str, ...], list[Path]] = {}
    for file in (own for own in files if len(own.parts) >= -place):
        parts = list(file.parts)
        parts[place] = " ".join(re.findall(r"\d+", parts[place]))
        groups.setdefault(tuple(parts), []).append(file)
    return [own for own in groups.values() if len({file.parts[place].partition(".")[0] for file in own}) > 1]


def _name_sensors(group: list[Path]) -> bool:
    names = (words("/".join(file.parts[-2:])) for file in group)
    return len({frozenset(word[:3] for word in own if SENSOR.fullmatch(word)) for own in names}) > 1


def _recorded_together(groups: list[list[Path]], nested: Sequence[Path]) -> bool:
    """They are about equally long, and other recordings are not, or each has a folder with the same words in it."""
    lengths = [list(_lengths(own)) or [0] for own in groups]
    if len(groups) < 3 or any(max(own) > (1 + SLACK) * min(own) for own in lengths):
        return False
    sizes, names = Counter(file.parent for file in nested), {tuple(file.name for file in own) for own in groups}
    in_folders = all(sizes[own[0].parent] == len(own) and own[0].parent == own[1].parent for own in groups)
    apart = 2 * max(max(own) - min(own) for own in lengths) + 1
    differ = len({own[0] // apart for own in lengths}) > len(groups) / 2
    return differ or (in_folders and len(names) == 1 and len(set(map(_words, groups[0]))) == len(groups[0]))


def _lengths(files: list[Path]) -> Iterator[int]:
    for file in files[:PROBED]:
        with suppress(OSError), file.open("rb") as lines:
            yield file.stat().st_size if file.suffix == ".npy" else sum(1 for _ in lines)


def _words(file: Path) -> tuple[str, ...]:
    return tuple(word for word in words(file.name) if not word.isdecimal())


def _has_readings(file: Path) -> bool:
    """Readings repeat one pattern of numbers, line after line."""
    patterns = Counter(NUMBER.sub(b"0", line).replace(b" ", b"") for line in _start(file) if NUMBER.search(line))
    return file.suffix.lower() == ".npy" or max(patterns.values(), default=0) >= LEAST_ROWS


def _start(file: Path) -> list[bytes]:
    with suppress(OSError):  # which its reader says
        if file.is_file():
            with file.open("rb") as content:
                return content.read(START_BYTES).replace(b"\0", b"").splitlines()[:100]
    return []
