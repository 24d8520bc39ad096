"""Files that hold their own labels, such as a sensor's table with a label column, and SHD's HDF5."""

import itertools
from pathlib import Path

from fedspike.common.data.kinds.reader import Item, Listing
from fedspike.common.data.names import name_of, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.sources.tree import samples_below
from fedspike.common.data.tables.rows import SUFFIXES, lists_files
from fedspike.common.errors import some

PROBED = 5  # files; a few notes may lie among them


def self_labelled(path: Path, request: Request) -> Listing | None:
    """None if the labels stand in folders or in a list. A folder's or a file's name may say the split."""
    kind, is_folder = request.kind, path.is_dir()
    tables = [own for own in (sorted(path.iterdir()) if is_folder else [path]) if own.suffix.lower() in SUFFIXES]
    if request.config.labels == "folders" or any(lists_files(table, kind) for table in tables[:PROBED]):
        return None
    files = samples_below(path, kind, []) if is_folder else iter([path])
    first = list(itertools.islice(files, PROBED))
    if not (labelled := [file for file in first if kind.reader.holds_labels(file, request)]):
        return None
    items = [Item(file, None) for file in itertools.chain(first, files)]
    others = kind.reader.others_among(items, request)
    if not (suffixes := {file.suffix.lower() for file in labelled if file not in others}):
        return None
    if others := others | {item.file for item in items if item.file.suffix.lower() not in suffixes}:
        request.skip(
            f"Skipped {len(others):,} files that are no {kind.one}s like the others: {some(sorted(others), 3)}."
        )
    listing: Listing = {}
    for file in (item.file for item in items if item.file not in others):
        folders = [name_of(Path(name)) for name in file.relative_to(path).parts[:-1]]
        part = next(filter(None, map(part_in, [*folders, file.stem] if is_folder else [])), "train")
        owners = [name for name in folders if not part_in(name) and request.config.layout == "owner-first"]
        listing.setdefault(part, []).append(Item(file, None, owners[0] if owners else None, folder="/".join(folders)))
    return listing
