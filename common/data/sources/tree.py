"""Walking a folder: which folders are wrappers, splits and classes."""

from collections.abc import Iterator
from pathlib import Path

from fedspike.common.data.kinds.kind import Kind
from fedspike.common.data.kinds.reader import Item
from fedspike.common.data.names import PARTS, beside_part, is_container, is_hidden, name_of, natural, part_in
from fedspike.common.data.request import Request
from fedspike.common.data.tables import rows
from fedspike.common.errors import InputError, some

MAX_WRAPPERS = 8


def entries(folder: Path, kind: Kind, skipped: list[Path]) -> list[Path]:
    """Its samples and folders, by name."""
    kept: list[Path] = []
    for path in sorted(folder.iterdir(), key=name_of):
        wanted = (kind.names_a_sample(path.name) and not _is_about(path, kind)) or path.is_dir()
        (kept if wanted and not is_hidden(path) else skipped).append(path)
    return kept


def _is_about(path: Path, kind: Kind) -> bool:
    """Where the recordings are tables, a list of them or a note may lie among them."""
    if path.suffix.lower() not in rows.SUFFIXES:
        return False
    return path.stem.lower() in ("readme", "license", "licence") or rows.lists_files(path, kind)


def samples_below(
    folder: Path, kind: Kind, skipped: list[Path], above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """At any depth, by name. A link back up is skipped."""
    if folder.resolve() in above:
        skipped.append(folder)
        return
    for entry in entries(folder, kind, skipped):
        yield from samples_below(entry, kind, skipped, above | {folder.resolve()}) if entry.is_dir() else [entry]


def split_folders(root: Path, request: Request, skipped: list[Path]) -> dict[str | None, Path]:
    """By part. A folder that has no splits is listed under None."""
    for _ in range(MAX_WRAPPERS):
        ignored: list[Path] = []
        inside = entries(root, request.kind, ignored)
        if parts := _parts([path for path in inside if path.is_dir()], request):
            skipped += ignored + [path for path in inside if path not in parts.values()]
            return {part: _unwrapped(folder, request, skipped) for part, folder in parts.items()}
        if not _is_wrapper(inside, request):
            break
        skipped += ignored
        root = inside[0]
        request.note(f"Reading {root}, the only folder there.")
    return {None: root}


def by_class(folder: Path, request: Request, skipped: list[Path]) -> list[Item]:
    """CLASS/FILE or CLASS/OWNER/FILE; or with data.layout, OWNER/CLASS/FILE. Other files have no label."""
    kind, owner_first, items = request.kind, request.config.layout == "owner-first", []
    for entry in sorted(entries(folder, kind, skipped), key=lambda path: natural(name_of(path))):
        if not entry.is_dir():
            items.append(Item(entry, ""))
            continue
        for path in samples_below(entry, kind, skipped, frozenset([folder.resolve()])):
            inner = None if path.parent == entry else name_of(entry / path.parts[len(entry.parts)])
            label, owner = (inner, name_of(entry)) if owner_first and inner else (name_of(entry), inner)
            items.append(Item(path, label, owner))
    if owner_first and any(item.owner for item in items):  # without any, it is a test folder of classes alone
        return [item if item.owner else Item(item.file, "") for item in items]
    return items


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not is_hidden(path)]


def _holds_only_folders(folder: Path, kind: Kind) -> bool:
    return folder.is_dir() and 0 < len(_subfolders(folder)) == len(entries(folder, kind, []))


def _is_wrapper(inside: list[Path], request: Request) -> bool:
    """One folder of folders. It could also be a device's one class, or one owner."""
    if len(inside) != 1 or not inside[0].is_dir() or not (deeper := _subfolders(inside[0])):
        return False
    name = name_of(inside[0])
    if name in request.known or (request.known and name.isdecimal()):
        return False
    of_classes = request.config.layout == "class-first" or all(_holds_only_folders(own, request.kind) for own in deeper)
    return of_classes or any(path.name.lower() in PARTS for path in deeper)


def _unwrapped(folder: Path, request: Request, skipped: list[Path]) -> Path:
    """train/train/CLASS and train/images/CLASS."""
    ignored: list[Path] = []
    inside = entries(folder, request.kind, ignored)
    name = name_of(inside[0]) if len(inside) == 1 else ""
    names_no_class = name not in request.known and (name == name_of(folder) or is_container(name))
    if names_no_class and _holds_only_folders(inside[0], request.kind):
        skipped += ignored
        return inside[0]
    return folder


def _parts(folders: list[Path], request: Request) -> dict[str, Path]:
    """Folders named for a split and nothing else, or alike but for the split, as seg_train and seg_test are."""
    groups: dict[tuple[str, ...], list[Path]] = {}
    for path in folders:
        is_class = name_of(path) in request.known and not _subfolders(path)
        if part_in(path.name) and entries(path, request.kind, []) and not is_class:
            groups.setdefault(beside_part(path.name), []).append(path)
    for rest, named in sorted(groups.items()):
        several = len({part_in(path.name) for path in named}) > 1
        # One class may be called "train" too, as in a set of vehicles. It then holds files, not folders.
        if several or (not rest and (len(folders) == 1 or any(map(_subfolders, named)))):
            parts = {part: own for part in PARTS.values() if (own := _one_for(part, named))}
            _check_others(parts, folders)
            return parts
    return {}


def _one_for(part: str, named: list[Path]) -> Path | None:
    own = [path for path in named if part_in(path.name) == part]
    found = [path for path in own if path.name.lower() in PARTS] or own
    if found[1:]:
        raise InputError(f"{found[0].parent} has both {found[0].name} and {found[1].name}. Merge them, or rename one.")
    return found[0] if found else None


def _check_others(parts: dict[str, Path], folders: list[Path]) -> None:
    """Beside a lone split, a folder that is laid out like it is a second split, or else both are classes."""
    lone, *more = parts.values()
    inner = {path.name for path in _subfolders(lone)}
    others = (path for path in folders if path != lone)
    twins = [path.name for path in others if inner & {own.name for own in _subfolders(path)}]
    if twins and not more:
        raise InputError(
            f"{lone.parent} has {some(twins)} beside {lone.name}, with the same folders inside. If that is a split, "
            f"call it train, val or test. If {lone.name} is a class, rename it. To read it alone, name {lone}."
        )
