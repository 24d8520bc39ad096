"""A networked round with a full-size model, on fedspike and on a bare Flower app; and both sides' memory.

    python -m benchmarks.network.round [--rounds 30]

Both have two nodes, TLS and node keys on loopback. The bare app runs on Flower's own SuperLink and SuperNodes,
imports torch and returns a payload of the model's size. Ours also trains, on two images a device.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

from benchmarks.network.lab import Lab, wait_until
from fedspike.common.data.catalogue import SAMPLE_FILE
from fedspike.common.offline import SWITCHES

BIN = Path(sys.executable).parent
BARE_ROUNDS = 6
BARE_PROJECT = """
[project]
name = "bare"
version = "1.0.0"
[tool.flwr.app]
publisher = "bench"
[tool.flwr.app.components]
serverapp = "bare:server"
clientapp = "bare:client"
"""
BARE_APP = """
import time
import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.train()
def train(message, context):
    import torch
    (payload,) = message.content["arrays"].to_numpy_ndarrays()
    changed = payload + np.float32(context.node_id % 1000 + 1)  # Flower does not send again what it already has
    return Message(RecordDict({{"arrays": ArrayRecord([changed])}}), reply_to=message)

@server.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < 2:
        time.sleep(0.1)
    for round in range({rounds}):
        began = time.monotonic()
        content = RecordDict({{"arrays": ArrayRecord([np.random.default_rng(round).random({values}, np.float32)])}})
        pending = set(grid.push_messages([Message(content, node, "train") for node in nodes]))
        while pending:  # polls faster than send_and_receive, which would add up to 3 s
            time.sleep(0.05)
            for reply in grid.pull_messages(list(pending)):
                assert not reply.has_error(), reply.error
                pending.remove(reply.metadata.reply_to_message_id)
        with open({times!r}, "a") as file:
            print(time.monotonic() - began, file=file)
"""


def ours(folder: Path, settings: list[str]) -> tuple[list[float], list[float], int]:
    """Each round's seconds, the server's resident memory after each, and one update's bytes."""
    with Lab(folder, settings) as lab:
        server, devices = lab.serve(), [lab.join(name) for name in lab.names]
        memory = []
        for round in range(1, lab.config.federation.rounds):  # it exits soon after the last
            server.wait_for(rf"round +{round}/")
            memory.append(psutil.Process(server.popen.pid).memory_info().rss / 2**20)
        assert [process.status() for process in (server, *devices)] == [0, 0, 0], server.output
        records = lab.records()
        assert all(record["clients"] == [0, 1] for record in records)
        return [record["seconds"] for record in records], memory, records[0]["upload_bytes"] // 2


def bare(folder: Path, settings: list[str], payload_bytes: int) -> list[float]:
    app, times = folder / "bare", folder / "times"
    app.mkdir(parents=True)
    (app / "pyproject.toml").write_text(BARE_PROJECT)
    (app / "bare.py").write_text(BARE_APP.format(rounds=BARE_ROUNDS, values=payload_bytes // 4, times=str(times)))
    with Lab(folder, settings) as lab:
        ca, port = lab.credentials / "ca.crt", lab.address.rpartition(":")[2]
        (folder / "config.toml").write_text(f'[superlink.lab]\naddress = "{lab.address}"\nroot-certificates = "{ca}"\n')
        env = SWITCHES | {"FLWR_HOME": str(folder), "PATH": f"{BIN}:{os.environ['PATH']}"}
        env["FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE"] = str(5 * 2**20)  # Flower's default

        def flwr(*arguments: object) -> None:
            subprocess.run([BIN / "flwr", *map(str, arguments)], env=os.environ | env, check=True, capture_output=True)

        tls = [f"--ssl-ca-certfile={ca}", f"--ssl-certfile={lab.credentials}/server.crt"]
        tls += [f"--ssl-keyfile={lab.credentials}/server.key", "--enable-supernode-auth"]
        link = lab.spawn("server", [str(BIN / "flower-superlink"), f"--port={port}", *tls], **env)
        link.wait_for("Uvicorn running")
        try:
            for name in lab.names:
                command = lab.stock_supernode(name)
                flwr("supernode", "register", folder / f"{name}.pub", "lab")
                lab.spawn(name, command, **env)
            flwr("run", app, "lab")
            wait_until(lambda: times.exists() and len(times.read_text().split()) == BARE_ROUNDS, lambda: link.output)
        finally:
            for helper in psutil.Process(link.popen.pid).children(recursive=True):  # they leave its process group
                helper.kill()
    return [float(word) for word in times.read_text().split()]


def device_mb(folder: Path, settings: list[str], *options: str) -> float:
    """A device's peak resident size. That is its proportional set size where it shares no page, as when alone."""
    with Lab(folder, ["federation.clients=1", "federation.per_round=1", "federation.rounds=3", *settings]) as lab:
        lab.serve()
        no_kernels_yet = f"import os; os.environ['NUMBA_CACHE_DIR'] = {str(folder)!r}"
        device, peak = lab.join("device-1", *options, prelude=no_kernels_yet), 0.0
        while "The run has ended" not in device.output and device.popen.poll() is None:
            try:
                root = psutil.Process(device.popen.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (root, *root.children(recursive=True))) / 2**20)
            except psutil.Error:
                break
            time.sleep(0.05)
        assert device.status() == 0, device.output
        return peak


def paper_device_mb(folder: Path) -> float:
    """With --low-memory, on two full batches a round."""
    with np.load(SAMPLE_FILE) as sample:
        arrays = {key: sample[key][: 64 if "train" in key else 4] for key in sample.files if "_" in key}
        np.savez(folder / "paper.npz", classes=sample["classes"], **arrays)
    settings = [f"data.source={folder / 'paper.npz'}", "data.channels=3", "data.image_size=32", "model.width=1"]
    settings += ["model.timesteps=20", "model.encoding=poisson", "train.lr=0.001"]
    return device_mb(folder / "paper", settings, "--low-memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name, np.load(SAMPLE_FILE) as sample:
        folder = Path(name)
        np.savez(
            folder / "data.npz",
            classes=sample["classes"],
            **{key: sample[key][:4] for key in sample.files if "_" in key},
        )
        settings = [f"data.source={folder / 'data.npz'}", "data.channels=3", "data.image_size=32", "model.width=1"]
        settings += ["federation.clients=2", "federation.per_round=2", "partition.min_samples=2", "train.lr=0.001"]
        settings += [f"federation.rounds={rounds + 1}", "evaluation.every=0", "runtime.device=cpu"]
        seconds, memory, size = ours(folder / "ours", settings)
        theirs = bare(folder / "theirs", settings, size)
        device, frugal = device_mb(folder / "edge", []), paper_device_mb(folder)
    print(json.dumps({"ours": seconds, "bare": theirs, "server_mb": memory}), file=sys.stderr)
    mine, other = statistics.median(seconds[1:]), statistics.median(theirs[1:])
    print(f"A round with {size / 1e6:.1f} MB each way: {mine:.2f} s, against {other:.2f} s bare: {mine / other:.2f}×")
    thirds = (f"{statistics.median(part):,.0f}" for part in np.array_split(memory, 3))
    print(f"Server memory, median of each third of {rounds} rounds: {', '.join(thirds)} MiB")
    print(f"A device on the edge preset, compiling its kernels: at most {device:,.0f} MiB (torch {version('torch')})")
    print(f"A device at paper size, with --low-memory: at most {frugal:,.0f} MiB")


if __name__ == "__main__":
    main()
