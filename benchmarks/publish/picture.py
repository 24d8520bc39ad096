"""The README's picture, from a finished run of each kind.

python -m benchmarks.publish.picture IMAGES SPEECH SENSORS EVENTS
"""

import sys
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

import fedspike
from fedspike.common.data.dataset import normalise
from fedspike.common.data.sources import load_dataset
from fedspike.server.report.canvas import BLUE, STYLE

TITLES = {"image": "Images", "audio": "Speech", "series": "Sensors", "events": "Event cameras"}
COMMANDS = {"image": "quickstart", "audio": "keywords", "series": "sensors", "events": "events"}
NEURONS = 48


def draw(above: Any, below: Any, run: str) -> None:
    """The first test sample of one class that the model gets right, and the last hidden layer's answer to it."""
    data = load_dataset(fedspike.load_run(run).config.data)
    label, model = {"image": 9, "audio": 9, "series": 0, "events": 3}[data.kind], fedspike.load_model(run)
    x = normalise(data.test.values[np.flatnonzero(data.test.labels == label)])
    x = x[model(x).argmax(1) == label][:1]
    sample = x[0].numpy()
    if data.kind == "image":
        above.imshow(sample[0], cmap="gray_r")
    elif data.kind == "audio":
        above.imshow(sample.T, origin="lower", aspect="auto", cmap="Blues")
    elif data.kind == "series":
        above.plot((sample - sample.mean(0)) / sample.std(0) + 5 * np.arange(sample.shape[1]), linewidth=0.8)
    else:
        above.imshow(sample[0, 1] - sample[0, 0], cmap="RdBu", vmin=-3, vmax=3)
    spikes = list(fedspike.record(model, x).values())[-1].spikes[:, 0, :NEURONS].numpy()
    steps, neurons = np.nonzero(spikes)
    below.hlines(neurons, steps + 0.1, steps + 0.9, color=BLUE, linewidth=1, snap=False)
    answer = fedspike.predict(model, x)[0]
    above.set(title=f"{TITLES[data.kind]}\nfedspike run {COMMANDS[data.kind]}", xticks=[], yticks=[], frame_on=False)
    below.set(xlim=(0, len(spikes)), xticks=[], yticks=[])
    below.set_xlabel(f"{len(spikes)} steps: “{answer['label']}”, {answer['confidence']:.0%} sure")


if __name__ == "__main__":
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(8.4, 3.2), layout="constrained")
        rows = figure.subplots(2, 4, height_ratios=[3, 2])
        for above, below, run in zip(*rows, sys.argv[1:], strict=True):
            draw(above, below, run)
        rows[1, 0].set_ylabel("spikes")
        figure.savefig(Path(__file__).parents[2] / "docs" / "figures" / "kinds.png", dpi=130)
