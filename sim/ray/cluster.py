"""Starting Ray on this machine, or joining a cluster, without any call to an outside host."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray._private.node import Node

from fedspike.common.errors import InputError, RunError
from fedspike.common.offline import SWITCHES
from fedspike.sim.ray.workers import Host

CONNECT_SECONDS = 5
WATCH_SECONDS = 2
MAC_STORE_BYTES = 2 * 2**30  # Ray refuses a larger store on macOS, and spills to disk beyond it
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
# The autoscaler, the dashboard's server and the forwarding of logs: a Python process each, which one machine can spare.
IDLE_SERVICES = ("start_monitor", "start_api_server", "start_log_monitor")


def start_here(workers: int, gpus: int, store_bytes: int, scratch: Path) -> None:
    """It changes this process for good, so it is for the driver alone."""
    # Even with usage statistics off, Ray asks the cloud metadata addresses where it is running, unless
    # it finds this file in HOME. So Ray's processes get a private HOME, and `preload.py` gives workers the real one.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    home = str(Path.home())
    os.environ["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    os.environ.update(HOME=str(scratch), FEDSPIKE_USER_HOME=home)
    os.chdir(scratch)  # Ray puts the working folder on the workers' import path
    if sys.platform == "darwin":
        store_bytes = min(store_bytes, MAC_STORE_BYTES)
    for service in IDLE_SERVICES:
        setattr(Node, service, lambda *_, **__: None)
    try:
        ray.init(
            address="local",
            num_cpus=workers,
            num_gpus=gpus,
            object_store_memory=store_bytes,
            include_dashboard=False,
            _temp_dir=str(scratch),
            _system_config={"preload_python_modules": ["fedspike.sim.ray.preload"]},
            **QUIET,
        )
    except Exception as error:  # Ray has no error type for a failed start
        raise RunError(f"Ray did not start: {_one_line(error)} With --inline, no Ray is needed.") from None
    finally:
        os.environ["HOME"] = home


def join(address: str) -> list[Host]:
    """Connect to a cluster, and return its nodes."""
    if address != "auto":
        _check_reachable(address)
    try:
        ray.init(address=address, runtime_env={"env_vars": SWITCHES}, **QUIET)
    except Exception as error:
        raise InputError(
            f"--ray-address: cannot join {address}: {_one_line(error)} Run this command on one of the cluster's nodes."
        ) from None
    return [Host(*(node.get(name, 0) for name in ("CPU", "memory", "GPU"))) for node in _living_nodes()]


def free_room(needed: dict[str, float], workers: int) -> int:
    """How many of these workers can start now. A job that has just ended takes a moment to free its share."""
    workers = min(workers, _room(needed, _living_nodes()))
    deadline = time.monotonic() + CONNECT_SECONDS
    while (free := _room(needed, [ray.available_resources()])) < workers and time.monotonic() < deadline:
        time.sleep(0.2)
    return min(workers, free)


def watch(needed: dict[str, float], workers: int, abort: Callable[[RunError], None]) -> None:
    """Ray waits for ever to restart a worker that no node has room for. Give up with the cause instead."""

    def loop() -> None:
        while _room(needed, _living_nodes()) >= workers:
            time.sleep(WATCH_SECONDS)
        abort(RunError(f"A Ray node died, and the rest cannot hold {workers} workers."))

    threading.Thread(target=loop, daemon=True).start()


def _room(needed: dict[str, float], nodes: list[dict[str, float]]) -> int:
    on_each_node = (min(node.get(name, 0) / each for name, each in needed.items() if each) for node in nodes)
    return sum(int(workers + 1e-6) for workers in on_each_node)


def _living_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _check_reachable(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"--ray-address is {address}, but it must be HOST:PORT, as `ray start --head` prints it, or auto."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray-address: nothing answers at {address} ({error}). Is the cluster up?") from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400].rstrip(".") + "."
