"""An image folder. Its labels are the names of its subfolders, or stand in a table that lies among the images."""

from collections import Counter
from collections.abc import Set
from pathlib import Path

from fedspike.common.data import rows
from fedspike.common.data.classes import setting
from fedspike.common.data.dataset import Source
from fedspike.common.data.items import Item, Listing
from fedspike.common.data.kinds import SUFFIXES, USUAL, names_a_sample, noun, way_out
from fedspike.common.data.listing import read_listing
from fedspike.common.data.names import ABOUT, PARTS, is_container, name_of, part_in, words
from fedspike.common.data.request import Request
from fedspike.common.data.signals.audio import background_among
from fedspike.common.data.signals.neighbours import notes_among, refuse_sensors_apart
from fedspike.common.data.signals.recordings import try_alone
from fedspike.common.data.table import Table, in_order, parse_table
from fedspike.common.data.tree import by_class, is_hidden, split_folders
from fedspike.common.errors import InputError, some

# Files of any other type that lie where images should may be images that cannot be read.
NOT_IMAGES = {*rows.SUFFIXES, ".json", ".xml", ".md", ".yaml", ".yml", ".db", ".ini", ".py", ".ipynb", ".html", ".log"}
MAX_TABLES = 20  # of one type; more are notes on single images


def read_folder(root: Path, request: Request) -> Source:
    skipped: list[Path] = []
    owner_first = request.config.layout == "owner-first"
    try:
        folders = split_folders(root, request, skipped)
        found = {part: by_class(own, owner_first, skipped) for part, own in folders.items()}
        found = {part: _samples_among(items, folders[part], skipped, request) for part, items in found.items()}
        filled = {folder for items in found.values() for item in items for folder in Path(item.file).parents}
        tables = _tables([path for path in skipped if _is_near(path, root, [*folders.values()], filled)], root, request)
        listing: Listing = {}
        for part, items in found.items():
            labelled = _labelled(part, folders[part], items, tables, skipped, request)
            used = {item.file for own in labelled.values() for item in own}
            skipped += [Path(str(item.file)) for item in items if used and item.file not in used]
            for name, own in labelled.items():
                listing.setdefault(name, []).extend(own)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not listing:
        raise _no_classes(next(iter(folders.values())), [], skipped, request)
    if skipped:
        names = some((path.relative_to(root) for path in skipped), 3)
        request.skip(
            f"Skipped {len(skipped):,} entries that are not {noun()}s with a label ({_kinds(skipped)}): {names}."
        )
    return read_listing(root, listing, request)


def _samples_among(items: list[Item], folder: Path, skipped: list[Path], request: Request) -> list[Item]:
    """Less the files of the right type that are something else."""
    others: set[Path] = set()
    if request.kind == "series":
        others = notes_among([item.file for item in items])
        classes = {item.label for item in items if item.file not in others}
        others -= {item.file for item in items if item.label not in classes and item.label not in ("", *ABOUT)}
    elif request.kind == "audio" and request.config.read_by == "values":
        others = background_among(items, request)
    skipped += sorted(others)
    items = [item for item in items if item.file not in others]
    if request.kind == "series" and request.config.read_by == "values" and request.config.labels != "folders":
        refuse_sensors_apart(
            [item.file for item in items],
            {folder, *(item.file.parent for item in items if item.file.parent.name == item.label)},
        )
    return items


def _labelled(
    part: str | None, folder: Path, items: list[Item], tables: list[Table], skipped: list[Path], request: Request
) -> Listing:
    """One split's images, with the labels of its folders or of its tables. Where they differ, the user must choose."""
    files, choice = {item.file for item in items}, request.config.labels
    own = [table for table in tables if not files.isdisjoint(table.lines)]
    lists = [table for table in tables if not files.isdisjoint(table.unlabelled)]
    in_folders = [item for item in items if item.label]
    credible = any(not _is_doubtful(item.label, request) for item in in_folders)
    lone = len(labels := {item.label for item in in_folders}) == 1 and labels.isdisjoint(request.known)
    if own and (choice == "table" or not credible or lone):
        read = {table.path for table in own}
        skipped[:] = [path for path in skipped if path not in read]
        unused = [table for table in tables if table.has_labels and not table.lines]
        broken = [table for table in unused if part_in(table.path.stem)]
        return _split_by(lists, _from_tables(part, files, own + broken, request), skipped, request)
    if credible and choice != "table":
        for table in (table for table in own if folder.is_relative_to(table.path.parent)):
            _check_agrees(table, in_folders, request)
        inner_names = [str(item.owner).lower() for item in in_folders]
        if part is None and all(name in PARTS for name in inner_names):  # CLASS/SPLIT/image
            ownerless = [item._replace(owner=None) for item in in_folders]
            _check_folders(folder, ownerless, skipped, request)
            return in_order((PARTS[name], item) for name, item in zip(inner_names, ownerless, strict=True))
        _check_folders(folder, in_folders, skipped, request)
        return _split_by(own + lists, {part or "train": in_folders}, skipped, request)
    fitting_parts = (None, part or "train")
    near = [table for table in tables if table.problems and part_in(table.path.stem) in fitting_parts]
    meant = [table for table in near if table.has_labels and not table.lines]
    if part == "test" and not meant and not any(item.owner for item in in_folders):  # as competitions hand it out
        request.skip(f"Skipped {folder}, whose {len(items):,} {noun()}s have no labels.")
        return {}
    if items and request.kind != "image":
        try_alone(items[0].file, request)  # no table would mend a file that cannot be read
    raise (meant or near)[0].problems[0] if near else _no_classes(folder, in_folders, skipped, request)


def _split_by(tables: list[Table], listing: Listing, skipped: list[Path], request: Request) -> Listing:
    """Where the folders give no splits, a table that is named for one does, or its columns of splits and folds."""
    if request.config.hold_out == "samples" or listing.keys() != {"train"}:
        return listing
    said: dict[Path, tuple[str | None, str | None]] = {}
    for table in tables:
        for file, line in (table.lines | table.unlabelled).items():
            part, (before, fold) = line.part or part_in(table.path.stem), said.get(file, (None, None))
            if part and before and part != before:
                raise InputError(f"{table.path} puts {file} into {part}, and another list into {before}. Keep one.")
            said[file] = part or before, line.item.fold or fold
        if part_in(table.path.stem) or any(line.part or line.item.fold for line in table.lines.values()):
            request.note(f"The splits are those of {table.path}.")
            skipped[:] = [path for path in skipped if path != table.path]
    found: Listing = {}
    for item in listing["train"]:
        part, fold = said.get(item.file, (None, None))
        found.setdefault(part or "train", []).append(item._replace(fold=fold or item.fold))
    return found


def _is_near(path: Path, root: Path, folders: list[Path], filled: set[Path]) -> bool:
    """Whether it is a table in one of these folders or above them, or in a folder without samples, such as meta."""
    if path.suffix.lower() not in rows.SUFFIXES or is_hidden(path) or "submission" in words(path.stem):
        return False
    above = path.parent.parent if path.parent not in filled and path.parent != root else path.parent
    return any(folder.is_relative_to(above) for folder in folders) and path.is_file()


def _tables(paths: list[Path], root: Path, request: Request) -> list[Table]:
    """Those that seem to list images."""
    if request.config.labels == "folders":
        return []
    tables = []
    kinds = Counter(path.suffix.lower() for path in paths)
    for path in (own for own in paths if kinds[own.suffix.lower()] <= MAX_TABLES):
        found: list[rows.Row] = []
        try:
            table = parse_table(path, found := rows.read_rows(path), request.config, root)
        except InputError as problem:
            table = Table(path, problems=[problem])
        lists_images = any(names_a_sample(cell) for _, cells in found[:2] for cell in cells)
        if table.lines or table.unlabelled or lists_images or path.suffix.lower() != ".txt":
            tables.append(table)
    return tables


def _from_tables(part: str | None, files: Set[object], tables: list[Table], request: Request) -> Listing:
    chosen: dict[Path, tuple[str, Item]] = {}
    named = [part_in(table.path.stem) for table in tables]
    if part is None and "train" in named and None in named:
        other = tables[named.index(None)].path
        raise InputError(f"{other} does not say which split it is. Put val or test in its name, or move it away.")
    for table in tables:
        for problem in table.problems:
            raise problem
        request.note(f"The labels are those of {table.path}.")
        for image, line in table.lines.items():
            entry = line.part or part or part_in(table.path.stem) or "train", line.item
            if image in files and chosen.setdefault(image, entry) != entry:
                names = " and ".join(str(own.path) for own in tables if image in own.lines)
                raise InputError(f"{names} give {image} different labels or splits. Name one as data.source.")
    return in_order(chosen.values())


def _check_agrees(table: Table, items: list[Item], request: Request) -> None:
    """It may have other names for the folders' classes, but must group the images as they do."""
    listed = ((item, table.lines.get(Path(str(item.file)))) for item in items)
    pairs = {(item.label, line.item.label) for item, line in listed if line}
    if any(len({pair[side] for pair in pairs}) < len(pairs) for side in (0, 1)) and not table.guessed:
        raise InputError(
            f"{table.path} gives its samples other classes than their folders do. Set data.labels to table or folders."
        )
    if any(ours != theirs for ours, theirs in pairs):
        request.note(f"The folders give the classes. For those of {table.path}, set data.labels=table.")


def _is_doubtful(name: str, request: Request) -> bool:
    return is_container(name) and name not in request.known and request.config.labels != "folders"


def _check_folders(folder: Path, items: list[Item], skipped: list[Path], request: Request) -> None:
    classes, unwanted = dict.fromkeys(item.label for item in items), request.config.skip_classes
    inside: dict[str, set[str]] = {name: set() for name in classes}
    for item in items:
        inside[item.label].update([item.owner] if item.owner else [])
    settled = {*unwanted, *request.known}
    if any(name.lower() == "invalid" for name in classes):
        settled.add("valid")
    copies = [name for name in classes if len(inside[name].intersection(classes) - {name}) > 1]
    doubtful = [name for name in classes if (is_container(name) or name in copies) and name not in settled]
    if doubtful and request.config.labels != "folders":
        why = "holds the other classes again" if doubtful[0] in copies else "sounds like no class"
        raise InputError(
            f"{folder} has {some(doubtful)} among its class folders, which {why}. Leave it out with "
            f"{setting('data.skip_classes', doubtful[:5])}, or if it is one, set data.labels=folders."
        )
    owner_first = request.config.layout == "owner-first" and any(item.owner for item in items)
    unread: dict[Path, list[Path]] = {}
    for path in skipped:
        inner = path.relative_to(folder).parts if path.is_relative_to(folder) else ()
        may_be_image = (
            path.suffix and path.suffix.lower() not in NOT_IMAGES | SUFFIXES[request.kind] and not is_hidden(path)
        )
        if may_be_image and len(inner) > 1 + owner_first:
            unread.setdefault(folder.joinpath(*inner[: 1 + owner_first]), []).append(path)
    for lost, files in unread.items():
        if name_of(lost) not in classes and name_of(lost) not in unwanted:
            wanted, usual = "an image" if request.kind == "image" else request.kind, USUAL[request.kind]
            raise InputError(
                f"{lost} would be lost as a class, since none of its files can be read as {wanted} ({_kinds(files)}). "
                f"Convert them to {usual}, or leave it out with {setting('data.skip_classes', [name_of(lost)])}."
            )
    shared = sorted(set.intersection(*inside.values())) if len(classes) > 1 else []
    if not owner_first and len(shared) > 1:
        request.note(
            f"The classes are {some(classes, 3)}, and the folders inside each ({some(shared, 3)}) are taken for "
            "owners. If it is the other way round, set data.layout=owner-first."
        )


def _no_classes(folder: Path, items: list[Item], skipped: list[Path], request: Request) -> InputError:
    others = [path for path in skipped if path.is_relative_to(folder) and not is_hidden(path)]
    suffix, count = max(
        Counter(path.suffix.lower() for path in others).items(), key=lambda own: own[1], default=("", 0)
    )
    if not items and count > 1 and suffix and suffix not in SUFFIXES[request.kind]:
        example = next(path for path in others if path.suffix.lower() == suffix)
        return InputError(
            f"{folder} holds {count:,} {suffix} files, such as {example}. {way_out(example, request.config.kind)}"
        )
    if request.config.labels == "table":
        suffixes = ", ".join(rows.SUFFIXES)
        return InputError(f"data.labels is table, but no table ({suffixes}) lists the {noun()}s of {folder}.")
    if items:
        nested = any(item.owner for item in items)
        deeper = " If the classes are the folders inside those, set data.layout=owner-first." if nested else ""
        return InputError(
            f"{folder} has only {some(dict.fromkeys(item.label for item in items))}, which sounds like no class, and "
            f"no table of labels.{deeper} If they are classes, set data.labels=folders."
        )
    holds = f" It holds {_kinds(others)}, such as {others[0]}." if others else ""
    example = "image.png" if noun() == "image" else "FILE"
    return InputError(
        f"{folder} has no {noun()}s in class folders.{holds} Lay it out as {folder / 'CLASS' / example}, or add a "
        ".csv file with the columns file and label."
    )


def _kinds(paths: list[Path]) -> str:
    def kind_of(path: Path) -> str:
        if is_hidden(path):
            return "hidden"
        return "folder" if path.is_dir() else path.suffix.lower() or "other"

    kinds = Counter(map(kind_of, paths))
    return some((f"{count:,} {kind}" for kind, count in kinds.most_common()), 4)
