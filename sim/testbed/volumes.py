"""Credentials and shards for docker-compose.yml, in one folder for each service."""

import secrets
import shutil
from pathlib import Path

from fedspike.common.config.loading import to_yaml, with_settings
from fedspike.common.config.schema import Config
from fedspike.common.events import Observer
from fedspike.common.formats.files import write_atomically
from fedspike.server.credentials.provisioning import bundle_path, device_name, provision
from fedspike.server.credentials.roster import CA_KEY_FILE
from fedspike.sim.testbed.container_identity import STAMP_FILE
from fedspike.sim.testbed.shards import TEST_FILE, dealt, uncapped, write_npz


def fill_volumes(config: Config, root: Path, host: str, observe: Observer) -> None:
    """root/server and each root/unclaimed/device-N get only what that service may see.

    root/authority keeps the CA's key and every bundle, and no running service mounts it.
    """
    config, data, owners = dealt(config, observe)
    count, authority = config.federation.clients, root / "authority"
    provision(authority, [host], count)
    for left in root.glob("unclaimed/device-*"):
        shutil.rmtree(left)
    for client in range(count):
        folder = root / "unclaimed" / device_name(client)
        write_npz(folder / "data.npz", "train", data.train[owners == client], data)
        write_atomically(folder / "bundle.json", bundle_path(authority, folder.name).read_bytes(), secret=True)
    write_atomically(root / "unclaimed" / STAMP_FILE, secrets.token_hex(8).encode())
    write_npz(root / "server" / TEST_FILE, "test", data.test, data)
    for path in authority.iterdir():
        if path.is_file() and path.name != CA_KEY_FILE:
            shutil.copy(path, root / "server")
    served = with_settings(uncapped(config, owners), {"data.source": TEST_FILE, "data.validation": 0})
    write_atomically(root / "server" / "config.yaml", to_yaml(served).encode())
