"""Cutting a dataset into one file for each device, exactly as a simulation deals it out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedspike.common.config.idle import refuse_idle
from fedspike.common.config.idle_rules import Facts
from fedspike.common.config.loading import with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Dataset, Samples
from fedspike.common.data.kinds.scaling import scaled
from fedspike.common.data.sources import load_dataset
from fedspike.common.data.split.partition import assign_owners, following_owners, held_by
from fedspike.common.events import Observer
from fedspike.common.formats.files import replacing, writing
from fedspike.server.credentials.provisioning import device_name

TEST_FILE = "test.npz"


def dealt(config: Config, observe: Observer) -> tuple[Config, Dataset, np.ndarray]:
    """As a simulation starts: its config, its data with the scaling of a signal, and each sample's client."""
    data = load_dataset(config.data, observe)
    refuse_idle(config, Facts().with_data(data))
    config, data = following_owners(config, data), replace(data, signal=scaled(data, config))
    return config, data, assign_owners(data.train, config)


def write_shards(data: Dataset, owners: np.ndarray, out: Path) -> dict[Path, Samples]:
    shards = {}
    for client in range(owners.max() + 1):
        path = out / f"{device_name(client)}.npz"
        shard = shards[path] = data.train[owners == client]
        write_npz(path, "train", shard, data, held=data.train[owners == held_by(client)])
    return shards


def write_npz(path: Path, part: str, samples: Samples, data: Dataset, held: Samples | None = None) -> None:
    """What a client holds out becomes its test set."""
    arrays: dict[str, Any] = {f"x_{part}": samples.values, f"y_{part}": samples.labels}
    arrays |= {"x_test": held.values, "y_test": held.labels} if held else {}
    arrays |= {"signal": data.signal.model_dump_json()} if data.signal else {}
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.savez(file, **arrays, classes=np.array(data.classes))


def uncapped(config: Config, owners: np.ndarray) -> Config:
    """These shards are our own, so no honest one is capped, however uneven they are."""
    if config.privacy.epsilon:  # all weigh the same, and the largest size is not for the server to know
        return config
    largest = int(np.bincount(owners[owners >= 0]).max())
    return with_settings(config, {"network.max_samples": config.network.max_samples or largest})
