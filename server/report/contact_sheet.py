"""A few images of each class, as the network gets them."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from fedspike.common.formats.files import writing
from fedspike.server.report.canvas import STYLE, Plot, shortened
from fedspike.server.run.results import EXAMPLES_FILE, Run

ZOOMED_SIDE = 48  # small images are enlarged to about this, so that a line between them can be thin


def of_run(run: Run) -> Iterator[Plot]:
    """Nothing, if the run has kept no examples or they are damaged."""
    try:
        with np.load(run.folder / EXAMPLES_FILE) as file:
            images, labels, classes = file["images"], file["labels"], file["classes"].tolist()
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        return
    yield contact_sheet(images, labels, classes)


def save_sheet(images: np.ndarray, labels: np.ndarray, classes: Sequence[str], path: Path) -> None:
    quietly = warnings.catch_warnings(action="ignore")  # of missing glyphs
    with writing(path), matplotlib.style.context(["default", STYLE]), quietly:
        path.parent.mkdir(parents=True, exist_ok=True)
        contact_sheet(images, labels, classes).figure.savefig(path, dpi=200)


def contact_sheet(images: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Plot:
    _, channels, height, width = images.shape
    zoom = max(1, ZOOMED_SIDE // max(height, width))
    shown = images if channels == 3 else images[:, [0, 0, 0]]
    zoomed = shown.repeat(zoom, 2).repeat(zoom, 3)
    tiles = np.pad(zoomed, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=255)
    rows, counts = np.unique(labels, return_counts=True)
    high, wide = tiles.shape[2:]
    sheet = np.full((len(rows) * high, counts.max() * wide, 3), 255, np.uint8)
    for row, label in enumerate(rows):
        strip = np.concatenate(list(tiles[labels == label]), axis=2).transpose(1, 2, 0)
        sheet[row * high : (row + 1) * high, : strip.shape[1]] = strip
    row_inches = np.clip(0.37 * high / wide, 0.2, 0.6)
    figure = Figure(figsize=(4.2, 0.15 + len(rows) * row_inches), layout="compressed")
    axes = figure.add_subplot(xticks=[], frame_on=False)
    axes.imshow(sheet, interpolation="none")
    axes.set_yticks(high * (np.arange(len(rows)) + 0.5), [shortened(classes[label]) for label in rows])
    axes.tick_params(length=0)
    caption = "Training samples after reading, before augmentation."
    caption += f" The first {len(rows)} of {len(classes):,} classes." if len(rows) < len(classes) else ""
    caption += f" The first of {channels} channels." if channels not in (1, 3) else ""
    return Plot("contact-sheet", "What the network sees", caption, figure)
