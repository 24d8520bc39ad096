"""Which reader a `data.source` goes to, and which kind it is when the config does not say."""

import difflib
import os
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

from fedspike.common import plugins
from fedspike.common.data.catalogue import CATALOGUE, HUB_PREFIX, SAMPLE, SAMPLE_FILE, SPOKEN_SAMPLE, YOUR_OWN
from fedspike.common.data.dataset import Source
from fedspike.common.data.kinds import KINDS, USUAL, kind_named
from fedspike.common.data.kinds.kind import Kind
from fedspike.common.data.names import first_files
from fedspike.common.data.request import Request
from fedspike.common.data.sources import archive, arrays, hugging_face, pairs
from fedspike.common.data.sources.decoding import read_listing
from fedspike.common.data.sources.downloads import arrays_of
from fedspike.common.data.sources.file_list import read_table
from fedspike.common.data.sources.folder import read_folder
from fedspike.common.data.sources.self_labelled import self_labelled
from fedspike.common.data.tables import rows
from fedspike.common.errors import InputError

READ = "a folder or a .zip of one, a .csv, .npz or .parquet file"


def read(request: Request) -> Source:
    name = request.config.source
    if name is None:
        raise InputError("data.source is empty. Only `fedspike serve` can do without data.")
    if name == YOUR_OWN:
        raise InputError("This preset brings no data. Name yours with data.source=PATH: see docs/data.md.")
    if name != SAMPLE and name in CATALOGUE:
        return arrays.from_arrays(arrays_of(request.config, request.observe), name, request.of_kind(USUAL))
    if name.startswith(plugins.DATA_PREFIX) or request.given is not None:
        return _of_plugin(name, request)
    if name.startswith(HUB_PREFIX):
        return hugging_face.read_from_hub(name.removeprefix(HUB_PREFIX), request)
    return _at(SAMPLE_FILE.with_stem(name) if name in (SAMPLE, SPOKEN_SAMPLE) else Path(name), request)


def _of_plugin(source: str, request: Request) -> Source:
    name = source.removeprefix(plugins.DATA_PREFIX)
    with plugins.blamed(f"The dataset {name}", InputError):
        returned = plugins.find("dataset", name)() if request.given is None else request.given
        if hugging_face.is_object(returned):
            return hugging_face.from_object(returned, source, request)
        if pairs.holds_pairs(returned):
            return pairs.from_pairs(returned, source, request)
        found = {ours: returned[theirs] for ours, theirs in arrays.our_names(returned.keys(), source, request).items()}
        return arrays.from_arrays(found, source, request)


def _at(path: Path, request: Request) -> Source:
    suffix = path.suffix.lower()
    if not (os.path.isdir(path) or os.path.isfile(path)):
        close = difflib.get_close_matches(path.name.lower(), CATALOGUE, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else f"The known names are: {', '.join(CATALOGUE)}."
        raise InputError(f"data.source: {path} is not a folder, a file or a known dataset. {hint}")
    if hugging_face.is_stored(path):
        return hugging_face.read_stored(path, request)
    named = kind_named(path.name)
    if path.is_dir() or suffix in rows.SUFFIXES or (named and named.reader.holds_labels(path, request)):
        return _of_files(path, request if request.config.kind else request.of_kind(named or _kind_of(path)))
    if suffix == ".npz" or archive.holds_arrays(path):
        return arrays.from_arrays(arrays.arrays_in(path, request), path, request)
    if suffix == ".zip" or (not suffix and zipfile.is_zipfile(path)):
        return _at(archive.unpacked(path, request), request)
    raise InputError(f"{path} is {f'one {named.one}' if named else _what_it_is(path)}. The data must be {READ}.")


def _of_files(path: Path, request: Request) -> Source:
    """A folder, a list of files, or a file that holds its own labels."""
    try:
        if listing := self_labelled(path, request):
            return read_listing(path, listing, request)
        return read_folder(path, request) if path.is_dir() else read_table(path, request)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _kind_of(path: Path) -> Kind:
    """That of the files that a folder holds or a table names. Two images are enough."""
    cells = [cell for _, own in rows.first_rows(path) for cell in own]
    if named := next(filter(None, map(kind_named, cells)), None):
        return named
    counts = Counter[Kind]()
    for kind in filter(None, (kind_named(file.name) for file in (first_files(path) if path.is_dir() else ()))):
        counts[kind] += 1
        if counts[USUAL] > 1:
            return USUAL
    if counts and (most := counts.most_common(1)[0])[1] > 1:
        return most[0]
    found = next((kind for kind in KINDS.values() if kind.reader.recognises(path)), None)
    return found or (USUAL if path.is_dir() else _kind_of(path.parent))


def _what_it_is(path: Path) -> str:
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        return "a spreadsheet: save it as CSV"
    if path.suffix.lower() in (".rar", ".7z") or (os.access(path, os.R_OK) and tarfile.is_tarfile(path)):
        return "an archive: unpack it, and name the folder"
    return f"a {path.suffix or 'kind of'} file, which cannot be read: convert it"
