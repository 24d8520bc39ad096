"""Made-up signals of each kind that a small network can tell apart, in files as users have them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from fedspike.common.config.schema import Architecture, DataConfig
from fedspike.common.data.sources import load_dataset
from fedspike.common.snn.models.from_spec import make_network
from fedspike.common.snn.spec import ModelSpec, Signal

EVENT = np.dtype([("x", "i2"), ("y", "i2"), ("t", "i8"), ("p", "?")])
PRESETS = {"audio": "keywords", "series": "sensors", "events": "events"}
SMALL = "model.width=0.0625", "runtime.device=cpu", "federation.per_round=3"
# For each kind, of which the quick tests take one.
series_first = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=() if kind == "series" else pytest.mark.full) for kind in PRESETS]
)


def read(source, **settings):
    return load_dataset(DataConfig(source=str(source), **settings))


def made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def tone(hertz, rate=16000, seconds=0.3):
    times = np.arange(round(rate * seconds)) / rate
    return 0.4 * np.sin(2 * np.pi * hertz * times) * np.sin(np.pi * times / seconds) ** 2


def blob(left, rng, count=300):
    """Events on one half of a sensor of 8×12."""
    events = np.zeros(count, EVENT)
    events["x"], events["y"] = rng.integers(6, size=count) + 6 * (not left), rng.integers(8, size=count)
    events["t"], events["p"] = np.sort(rng.integers(10**5, size=count)), rng.random(count) < 0.5
    return events


def lay_out(kind, root, each=10):
    """Two classes from three owners."""
    rng = np.random.default_rng(0)
    for label, owner, number in np.ndindex(2, 3, each):
        stem = made(f"{root}/{'ab'[label]}/{'xyz'[owner]}/{number}")
        if kind == "audio":
            soundfile.write(f"{stem}.wav", tone((400, 2500)[label] * rng.uniform(0.9, 1.1)), 16000)
        elif kind == "events":
            np.save(stem, blob(label, rng))
        else:
            wave = np.sin(np.arange(24) * (0.3, 2.5)[label] + rng.uniform(0, 6))
            table = np.stack([1e5 + 30 * wave, 1e-3 * rng.normal(size=24)], 1)
            np.savetxt(f"{stem}.csv", table, delimiter=",", header="pascal,tesla", comments="")
    return Path(root).resolve()


def lively(name, shape, kind, engine="auto", parts=None, **settings):
    """A network in eval mode whose every layer fires, and a batch for it."""
    steps = {"timesteps": shape[0] if kind else 4, "encoding": "direct"}
    arch = Architecture(**{"name": name, "width": 0.08, "shift": True, **steps, **settings})
    spec = ModelSpec(
        **parts or {}, architecture=arch, image_shape=shape, classes=("a", "b", "c"), signal=kind and Signal(kind=kind)
    )
    network, draws = make_network(spec, engine), torch.Generator().manual_seed(0)
    network.initialise(6, draws)
    for key, weight in network.named_parameters():
        if key.endswith("feedback"):
            weight.data.normal_(0, 0.7, generator=draws)
    x = torch.rand(5, *shape, generator=draws) * 2 - 1
    return network.eval(), (x > 0).float() if kind == "events" else x


def lengthened(network, steps):
    """A network for signals that takes longer ones."""
    arch, shape = network.spec.architecture.model_copy(update={"timesteps": steps}), (steps, *network.image_shape[1:])
    longer = make_network(network.spec.model_copy(update={"architecture": arch, "image_shape": shape}))
    longer.load_state_dict(network.state_dict())
    return longer.eval()
