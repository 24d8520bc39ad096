"""Which samples are held out of training: whole groups, so that nothing is scored on what it was trained on.

Each class is held out by the largest kind of group that can spare one: owners, folds, recordings, or its own rows of a
recording. A class that has only one of each gives the end of its recording.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from fedspike.common.config.schema import DataConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.data.origins import Origins, codes_of, places_of
from fedspike.common.errors import InputError

EVERY = 5
SHARE = 1 / EVERY
ENOUGH_OWNERS = 5

Placing = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from groups' codes and sizes to their places, from 0 to 1


@dataclass
class Sides:
    """Masks over the samples. A window that shares rows with a held one is on neither side."""

    kept: np.ndarray
    held: np.ndarray
    units: list[str] = field(default_factory=list)  # what is held out, in words

    @classmethod
    def holding(cls, held: np.ndarray) -> "Sides":
        return cls(~held, held)

    def hold(self, places: np.ndarray, unit: str) -> None:
        self.kept[places], self.held[places] = False, True
        if len(places) and unit not in self.units:
            self.units.append(unit)


def split_off_test(
    samples: Samples, origin: str, way: str = "groups", trained: Set[str] | None = None
) -> tuple[Samples, Samples, str]:
    """The training set, the test set, and what that is made of. `way` is data.hold_out.

    No seed is involved, so every run is tested on the same samples. Data that may grow comes with `trained`, the
    `takes_of` that must stay. Then single files, too, go by their names.
    """
    if way == "samples" or not (is_grouped(samples) or (samples.origins and trained is not None)):
        sides = Sides.holding(every_fifth(samples.labels))
        sides.units.append("every fifth sample of each class")
    else:
        spent = np.array([take in trained for take in takes_of(samples)]) if trained else None
        sides = _sides(samples, SHARE, lambda codes, sizes: places_of(codes), spent)
    if not sides.held.any():
        raise InputError(f"{origin} has no test set, and no class can spare one. Add more samples.")
    return samples[sides.kept], samples[sides.held], " and ".join(sides.units)


def drawn(samples: Samples, share: float, rng: np.random.Generator) -> Sides:
    """Groups in a random order, until they come nearest to the share."""

    def shuffled(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        order, places = rng.permutation(len(codes)), np.empty(len(codes))
        places[order] = (sizes[order].cumsum() - sizes[order] / 2) / sizes.sum()
        return places

    return _sides(samples, share, shuffled)


def every_fifth(labels: np.ndarray) -> np.ndarray:
    """A mask, over each class on its own."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        held[np.flatnonzero(labels == label)[EVERY - 1 :: EVERY]] = True
    return held


def is_grouped(samples: Samples) -> bool:
    """Whether any samples belong together."""
    return any(len(np.unique(codes)) < len(codes) for _, codes in _largest_groups(samples))


def takes_of(samples: Samples) -> list[str]:
    """For each sample, a name that those of its recording and its class share."""
    pairs = zip(_origins(samples).recordings.tolist(), samples.labels.tolist(), strict=True)
    return [f"{recording}/{label}." for recording, label in pairs]


def _origins(samples: Samples) -> Origins:
    """Samples without names go by their rows."""
    return samples.origins or Origins(codes_of(map(str, range(len(samples)))))


def _largest_groups(samples: Samples) -> Iterator[tuple[str, np.ndarray]]:
    if samples.owners is not None and len(samples.owner_names) >= ENOUGH_OWNERS:
        yield "owners", np.where(samples.owners != "", codes_of(samples.owners.tolist()), _origins(samples).recordings)
    if samples.origins and samples.origins.folds is not None:
        yield "folds", samples.origins.folds
    if samples.origins:
        yield "recordings", samples.origins.recordings


def _sides(samples: Samples, share: float, placing: Placing, spent: np.ndarray | None = None) -> Sides:
    sides, waiting = Sides.holding(np.zeros(len(samples), bool)), np.arange(len(samples))
    spent = np.zeros(len(samples), bool) if spent is None else spent
    for unit, codes in (*_largest_groups(samples), ("recordings", codes_of(takes_of(samples)))):
        stays = samples.owners[waiting] if samples.owners is not None and unit == "recordings" else None
        whole = _whole_groups(codes[waiting], samples.labels[waiting], stays, spent[waiting], share, placing)
        sides.hold(waiting[whole], f"whole {unit}")
        if not len(waiting := np.flatnonzero(~np.isin(samples.labels, samples.labels[sides.held]))):
            return sides
    overlap = _origins(samples).overlap
    for take in np.unique(codes[waiting]):
        rows = np.flatnonzero(codes == take)
        start = len(rows) - max(1, round(share * len(rows)))
        if start > overlap:
            sides.kept[rows[start - overlap :]] = False
            sides.hold(rows[start:], "the last stretch of a class")
    return sides


def _whole_groups(
    codes: np.ndarray, labels: np.ndarray, owners: np.ndarray | None, spent: np.ndarray, share: float, placing: Placing
) -> np.ndarray:
    """A mask of the groups whose place is below the share, and of the first of each class that has none there.

    They stop at twice the share, and no class or owner loses its last group.
    """
    names, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    contents: list[set[int | str]] = [set() for _ in names]  # each group's classes and owners
    for column in (labels,) if owners is None else (labels, owners):
        for group, member in set(zip(groups.tolist(), column.tolist(), strict=True)):
            contents[group].add(member)
    left, untested = Counter(member for own in contents for member in own), set(labels.tolist())
    places, trained, held = placing(names, sizes), set(groups[spent].tolist()), list[int]()
    for group in np.argsort(places, kind="stable").tolist():
        own = contents[group]
        wanted = (places[group] < share and len(held) < 2 * share * len(names)) or not untested.isdisjoint(own)
        if wanted and group not in trained and all(left[member] > 1 for member in own):
            held.append(group)
            left.subtract(own)
            untested -= own
    return np.isin(groups, held)


def refuse_overlap(train: Samples, config: DataConfig) -> None:
    """Call it before samples are held out of the training set."""
    if config.hold_out == "samples" and train.origins and train.origins.overlap:
        raise InputError(
            f"With data.stride={config.stride} the windows overlap, so single ones that are held out would share rows "
            "with the training set. Set data.hold_out=groups."
        )
