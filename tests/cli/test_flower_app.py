"""The repository as a Flower App."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import ROOT, model_bytes, settings, wait_for

from fedspike.sim.guard import Guard

BIN = Path(sys.executable).parent
TOO_FEW = """
import sys, fedspike
from fedspike.client.app import client_app
from fedspike.server.app import server_app
from fedspike.server.strategy import SDFILStrategy
from flwr.simulation import run_simulation

config = fedspike.load_config("quickstart", *sys.argv[1:])
resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"num_cpus": 1}}
run_simulation(server_app(SDFILStrategy.create(config, "run")), client_app(config), 2, backend_config=resources)
"""


@pytest.fixture
def private(tmp_path):
    """Ray and Flower on loopback, with a home of their own."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    home = {"HOME": str(tmp_path), "FLWR_HOME": str(tmp_path / "flwr"), "PATH": f"{BIN}:{os.environ['PATH']}"}
    return home | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "no_proxy": "*"}


@pytest.fixture
def app(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "tests", "runs", "*.egg-info")
    return shutil.copytree(ROOT, tmp_path / "app", symlinks=True, ignore=ignored)


@pytest.mark.processes
def test_flwr_build_packs_no_data_and_no_key(app, private):
    (app / "device-1.json").write_text("{}")
    subprocess.run([BIN / "flwr", "build"], cwd=app, env=os.environ | private, check=True)
    (bundle,) = app.glob("*.fab")
    assert set(zipfile.ZipFile(bundle).namelist()) == {".info/CONTENT", "LICENSE", "pyproject.toml"}


@pytest.mark.full
def test_flwr_run_gives_the_weights_of_an_inline_run_on_fewer_nodes_than_clients(
    app, private, small_npz, train, tmp_path
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "flwr").mkdir()
    (tmp_path / "flwr/config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    others = " ".join(word for word in settings(small_npz) if not word.startswith(("federation.rounds", "train.lr")))
    keys = f"num-server-rounds=3 train.lr=0.05 out={json.dumps(str(tmp_path / 'run'))} overrides={json.dumps(others)}"

    def listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with Guard() as guard:
        environment = os.environ | private | {"RAY_TMPDIR": str(guard.scratch)}
        guard.start([BIN / "flower-superlink", "--insecure", "--simulation", "--port", str(port)], env=environment)
        wait_for(listening)
        nodes = "num-supernodes=2 client-resources-num-cpus=1 init-args-num-cpus=1"
        command = [BIN / "flwr", "run", ".", "--stream", "--run-config", keys, "--federation-config", nodes]
        done = subprocess.run(command, cwd=app, env=environment, capture_output=True, text=True, timeout=240)
    assert "Test accuracy" in done.stdout, done.stdout + done.stderr
    assert model_bytes(tmp_path / "run") == model_bytes(train())


@pytest.mark.full
def test_a_simulation_with_too_few_nodes_says_so(launcher, private, small_npz):
    status, _, err = launcher.run(*settings(small_npz), prefix=[sys.executable, "-c", TOO_FEW], **private)
    assert (status, "has 2 nodes, but federation.clients is 5" in err) == (1, True)
