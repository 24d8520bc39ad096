"""Files that hold their own labels: a sensor's table with a label column, and SHD's HDF5."""

from pathlib import Path

from fedspike.common.data.items import Item, Listing
from fedspike.common.data.names import name_of, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.rows import SUFFIXES, lists_files
from fedspike.common.data.signals.neighbours import notes_among, refuse_sensors_apart
from fedspike.common.data.signals.reader import reader_of
from fedspike.common.data.tree import images_below
from fedspike.common.errors import some

PROBED = 5  # files; a few notes may lie among them


def self_labelled(path: Path, request: Request) -> Listing | None:
    """None if the labels stand in folders or in a list. A folder's or a file's name may say the split."""
    if request.config.labels == "folders":
        return None
    files = list(images_below(path, [])) if path.is_dir() else [path]
    notes = notes_among(files) if request.kind == "series" else set()
    files = [file for file in files if file not in notes]
    holds_labels = reader_of(request.kind).holds_labels
    tables = [own for own in (sorted(path.iterdir()) if path.is_dir() else files) if own.suffix.lower() in SUFFIXES]
    if any(map(lists_files, tables[:PROBED])):
        return None
    if not (suffixes := {file.suffix.lower() for file in files[:PROBED] if holds_labels(file, request)}):
        return None
    if notes:
        request.skip(f"Skipped {len(notes):,} files that hold no readings: {some(sorted(notes), 3)}.")
    if request.kind == "series" and request.config.read_by == "values":
        refuse_sensors_apart(files, {path})
    listing: Listing = {}
    for file in files:
        if file.suffix.lower() not in suffixes:
            request.skip(f"Skipped {file}, which is of another type than the recordings.")
            continue
        folders = [name_of(Path(name)) for name in file.relative_to(path).parts[:-1]]
        part = next(filter(None, map(part_in, [*folders, file.stem] if path.is_dir() else [])), "train")
        owners = [name for name in folders if not part_in(name) and request.config.layout == "owner-first"]
        listing.setdefault(part, []).append(Item(file, "", owners[0] if owners else None, folder="/".join(folders)))
    return listing
