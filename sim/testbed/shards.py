"""Cutting a dataset into one file for each device, exactly as a simulation deals it out."""

import io
from pathlib import Path

import numpy as np

from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset, Samples
from fedspike.common.data.partition import held_by
from fedspike.common.formats.files import write_atomically, writing
from fedspike.server.credentials.provisioning import device_name

TEST_FILE = "test.npz"


def write_shards(data: Dataset, owners: np.ndarray, out: Path) -> dict[Path, Samples]:
    shards = {}
    for client in range(owners.max() + 1):
        path = out / f"{device_name(client)}.npz"
        shard = shards[path] = data.train[owners == client]
        write_npz(path, "train", shard, data.classes, held=data.train[owners == held_by(client)])
    return shards


def write_npz(path: Path, part: str, samples: Samples, classes: tuple[str, ...], held: Samples | None = None) -> None:
    """What a client holds out becomes its test set."""
    content, arrays = io.BytesIO(), {f"x_{part}": samples.images, f"y_{part}": samples.labels}
    arrays |= {"x_test": held.images, "y_test": held.labels} if held else {}
    np.savez(content, **arrays, classes=np.array(classes))  # type: ignore[arg-type]
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())


def uncapped(config: Config, owners: np.ndarray) -> Config:
    """These shards are our own, so no honest one is capped, however uneven they are."""
    if config.privacy.epsilon:  # all weigh the same, and the largest size is not for the server to know
        return config
    largest = int(np.bincount(owners[owners >= 0]).max())
    return with_settings(config, {"network.max_samples": config.network.max_samples or largest})
