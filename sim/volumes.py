"""Credentials and shards for docker-compose.yml, in one folder for each service."""

import shutil
from pathlib import Path

from fedspike.common.config.loading import to_yaml, with_settings
from fedspike.common.config.schema import Config
from fedspike.common.data.partition import assign_owners
from fedspike.common.data.sources import load_dataset
from fedspike.common.errors import InputError
from fedspike.common.events import Observer
from fedspike.common.files import write_atomically
from fedspike.server.provisioning import bundle_path, device_name, provision
from fedspike.server.roster import CA_KEY_FILE
from fedspike.sim.shards import TEST_FILE, uncapped, write_npz


def fill_volumes(config: Config, root: Path, host: str, observe: Observer) -> None:
    """root/server and each root/device-N get only what that service may see.

    root/authority keeps the CA's key and every bundle, and no running service mounts it.
    """
    if not (root / device_name(config.federation.clients - 1)).is_dir():
        raise InputError(f"CLIENTS is {config.federation.clients}, but docker-compose.yml has fewer devices.")
    data = load_dataset(config.data, observe)
    owners, count, authority = (
        assign_owners(data.train.labels, config, data.train.owners),
        config.federation.clients,
        root / "authority",
    )
    provision(authority, [host], count)
    for client in range(count):
        name = device_name(client)
        write_npz(root / name / "data.npz", "train", data.train[owners == client], data.classes)
        write_atomically(root / name / "bundle.json", bundle_path(authority, name).read_bytes(), secret=True)
    write_npz(root / "server" / TEST_FILE, "test", data.test, data.classes)
    for path in authority.iterdir():
        if path.is_file() and path.name != CA_KEY_FILE:
            shutil.copy(path, root / "server")
    served = with_settings(uncapped(config, owners), {"data.source": TEST_FILE, "data.validation": 0})
    write_atomically(root / "server" / "config.yaml", to_yaml(served).encode())
