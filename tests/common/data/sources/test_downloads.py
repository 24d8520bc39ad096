"""The torchvision datasets, on small files in their published formats. Downloads come from loopback."""

import functools
import gzip
import hashlib
import http.server
import pickle
import shutil
import socket
import struct
import tarfile
import threading

import numpy as np
import pytest
from torchvision import datasets

from fedspike import InputError
from fedspike.common.config.schema import DataConfig
from fedspike.common.data.sources import downloads, load_dataset

PIXELS = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
LABELS = [1, 0, 1, 1]
NAMES = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def publish_mnist(kind, site, url, monkeypatch):
    for name, _ in kind.resources:
        images = struct.pack(">4i", 2051, 4, 32, 32) + PIXELS[:, 0].tobytes()
        (site / name).write_bytes(gzip.compress(images if "images" in name else struct.pack(">2i4B", 2049, 4, *LABELS)))
    monkeypatch.setattr(kind, "resources", [(name, md5(site / name)) for name, _ in kind.resources])
    monkeypatch.setattr(kind, "mirrors", [url])


def publish_cifar(kind, site, url, monkeypatch):
    inner = site.parent / "unpacked" / kind.base_folder
    inner.mkdir(parents=True)
    (inner / "batch").write_bytes(pickle.dumps({"data": PIXELS.reshape(4, -1), "labels": LABELS}))
    (inner / "meta").write_bytes(pickle.dumps({"names": ["cat", "dog"]}))
    with tarfile.open(site / kind.filename, "w:gz") as tar:
        tar.add(inner, kind.base_folder)
    for attribute in ("train_list", "test_list"):
        monkeypatch.setattr(kind, attribute, [["batch", md5(inner / "batch")]])
    monkeypatch.setattr(kind, "meta", {"filename": "meta", "key": "names", "md5": md5(inner / "meta")})
    monkeypatch.setattr(kind, "tgz_md5", md5(site / kind.filename))
    monkeypatch.setattr(kind, "url", url + kind.filename)


@pytest.fixture(params=NAMES)
def site(request, tmp_path, monkeypatch):
    """The dataset's name, the folder of its published files, and the server that offers them."""
    folder, kind = tmp_path / "site", getattr(datasets, NAMES[request.param])
    folder.mkdir()
    monkeypatch.setattr(downloads, "SYSTEM_DATASETS", tmp_path / "system")
    monkeypatch.setenv("no_proxy", "*")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        publish = publish_cifar if "cifar" in request.param else publish_mnist
        publish(kind, folder, f"http://127.0.0.1:{server.server_port}/", monkeypatch)
        yield request.param, folder, server
        server.shutdown()


def check(name, **config):
    data = load_dataset(DataConfig(source=name, **config))
    assert np.array_equal(data.train.values, PIXELS if "cifar" in name else PIXELS[:, :1])
    assert data.test.labels.tolist() == LABELS
    assert data.classes[1] == {"mnist": "1", "fashion-mnist": "Trouser"}.get(name, "dog")


def test_downloads_once_and_then_uses_the_copy(site, capsys):
    name, folder, _ = site
    check(name)
    assert capsys.readouterr().out == ""
    shutil.rmtree(folder)
    check(name)


def test_offline_the_error_says_which_files_go_where_and_that_works(site):
    name, folder, server = site
    server.shutdown()
    server.socket.close()
    with pytest.raises(InputError, match="cannot be reached") as refusal:
        check(name)
    message = str(refusal.value)
    assert all(file.name in message for file in folder.iterdir())
    shutil.copytree(folder, message.partition("still packed, in ")[2].splitlines()[0])
    check(name)


def test_reads_the_published_files_from_any_folder_and_leaves_it_alone(site):
    name, folder, _ = site
    before = sorted(folder.iterdir())
    check(name, root=str(folder), download=False)
    assert sorted(folder.iterdir()) == before
    before[0].write_bytes(before[0].read_bytes()[:20])
    with pytest.raises(InputError, match=f"Cannot unpack .*{before[0].name}"):
        check(name, root=str(folder), download=False)


def test_a_site_that_never_answers_does_not_hold_up_the_error(monkeypatch):
    monkeypatch.setattr(downloads, "PROBE_SECONDS", 0.2)
    monkeypatch.setenv("no_proxy", "*")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(datasets.CIFAR10, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/cifar")
        with pytest.raises(InputError, match="cannot be reached"):
            load_dataset(DataConfig(source="cifar10"))
