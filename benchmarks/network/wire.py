"""The bytes that real nodes send and receive, as their network interfaces count them. Needs root and iproute2.

    python -m benchmarks.network.wire [key=value ...] > wire.csv

Each node of the testbed has a namespace and one link. The count covers whole rounds, with all that they put on that
link: Ethernet, IP, TCP, TLS, Flower's requests, polls, heartbeats, and acknowledgements of the download.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.network.lab import Lab

ROUNDS = 7  # the first is left out, with the handshake, and so is the last, with the final model
SETTINGS = ["federation.clients=2", "federation.per_round=2", f"federation.rounds={ROUNDS}", "evaluation.every=0"]
SETTINGS += ["model.name=plif-mnist", "model.timesteps=4", "partition.scheme=iid"]  # the network of aot-quickstart
CODECS = {
    "float32": [],
    "int8": ["compression.name=int8"],
    "int4": ["compression.name=int4"],
    "int4 and float16 down": ["compression.name=int4", "compression.download=float16"],
}


def counters(lab: Lab) -> np.ndarray:
    commands = ([*lab.inside(name), "ip", "-json", "-stats", "link", "show", "eth0"] for name in lab.names)
    links = [json.loads(subprocess.check_output(command))[0]["stats64"] for command in commands]
    return np.array([[link["tx"]["bytes"], link["rx"]["bytes"]] for link in links]).sum(0)


def measure(settings: list[str]) -> list[float]:
    """For one node and round: the update itself, and all that was sent and received."""
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder), settings, namespaces=True) as lab:
        for name in lab.names:  # packets of the real size, where a virtual link would pass 64 KiB as one
            lab.on(name, "ip link set eth0 gso_max_segs 1")
            lab.on("server", f"ip link set {name} gso_max_segs 1")
        server, nodes = lab.serve(), [lab.join(name) for name in lab.names]
        server.wait_for(r"round +1/")
        before = counters(lab)
        server.wait_for(rf"round +{ROUNDS - 1}/")
        moved = counters(lab) - before
        assert [process.status() for process in (server, *nodes)] == [0, 0, 0], server.output
        payload = sum(record["upload_bytes"] for record in lab.records()[1:-1])
    return [value / (len(nodes) * (ROUNDS - 2)) for value in (payload, *moved)]


def main() -> None:
    print("codec,payload,sent,received")
    for name, words in CODECS.items():
        print(
            f'"{name}"', *(round(value) for value in measure([*SETTINGS, *words, *sys.argv[1:]])), sep=",", flush=True
        )


if __name__ == "__main__":
    main()
