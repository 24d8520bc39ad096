"""Parquet, Hugging Face datasets and Flower Datasets, written by their own libraries."""

import socket
import sys
from pathlib import Path

import datasets
import huggingface_hub.constants
import pytest
from pictures import HELD_OUT, SAMPLES, found, load, save
from PIL import Image

from fedspike import InputError

FEDERATED = """
from fedspike import plugin
from flwr_datasets import FederatedDataset
from flwr_datasets.partitioner import NaturalIdPartitioner

@plugin.dataset("pets")
def pets():
    return FederatedDataset(dataset="{}", partitioners={{"train": NaturalIdPartitioner("writer")}}, shuffle=False)
"""


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def pets():
    kinds = {
        "img": datasets.Image(),
        "kind": datasets.ClassLabel(names=["dog", "cat"]),
        "writer": datasets.Value("int8"),
    }
    rows = {part: [] for part in ("train", "test")}
    for part, label, n in SAMPLES:
        rows[part].append({"img": Image.new("L", (4, 4), n), "kind": label, "writer": n % 3})
    return datasets.DatasetDict(
        {part: datasets.Dataset.from_list(own, datasets.Features(kinds)) for part, own in rows.items()}
    )


def as_on_the_hub(pets):
    for part, own in pets.items():
        own.to_parquet(f"d/data/{part}-00000-of-00001.parquet")


def test_parquet_files_and_a_saved_dataset(pets):
    as_on_the_hub(pets)
    pets["test"].to_parquet("d/data/dev-00000-of-00001.parquet")
    save("d/assets/logo.png", 0)
    pets.save_to_disk("saved")
    assert "dev-00000" in load("d").skipped[0]
    assert found(load("d")) == found(load("saved")) == SAMPLES
    data = load("d/data/train-00000-of-00001.parquet", "data.owner_column=writer")
    assert (found(data), data.train.owners.tolist()) == (HELD_OUT, [str(n % 3) for _, _, n in HELD_OUT[:8]])


def test_a_test_split_without_labels_is_left_out(pets):
    pets["test"] = pets["test"].map(lambda row: {"kind": -1})
    as_on_the_hub(pets)
    assert found(load("d")) == HELD_OUT


def test_a_name_goes_through_load_dataset_and_download_false_keeps_it_offline(pets):
    as_on_the_hub(pets)
    assert found(load("hf:d", "data.download=false")) == SAMPLES
    with pytest.raises(InputError, match=r"Cannot read hf:owner/absent.*Offline"):
        load("hf:owner/absent", "data.download=false")


@pytest.mark.filterwarnings("ignore:The currently tested dataset")
def test_the_partitions_of_a_federated_dataset_are_owners(pets, monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    as_on_the_hub(pets)
    Path("mine.py").write_text(FEDERATED.format(tmp_path / "d"))
    data = load("plugin:pets", "plugins=[mine.py]")
    assert sorted(found(data)) == sorted(SAMPLES)
    assert len(set(zip(data.train.owners, data.train.values[:, 0, 0, 0] % 3, strict=True))) == 3


def test_without_the_extra_the_install_command_is_named(pets, monkeypatch):
    as_on_the_hub(pets)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install '.\[data\]'"):
        load("d")
