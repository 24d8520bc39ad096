"""A sweep's runs side by side, each a `fedspike run` of its own, so that one's failure stops no other."""

import os
import sys
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import torch

from fedspike.common import machine
from fedspike.common.config.loading import to_yaml
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Note, Observer
from fedspike.common.snn.engines import choose_device, engine_for
from fedspike.server.results import CONFIG_FILE, Run, load_run
from fedspike.server.run_folder import RunFolder
from fedspike.sim.guard import Guard
from fedspike.sim.sweep.costs import Costs
from fedspike.sim.sweep.plan import Sweep
from fedspike.sim.workers import MOST_ON_A_GPU, Host, workers_that_fit

POLL_SECONDS = 0.2


class Pending(NamedTuple):
    folder: Path
    config: Config
    rounds_left: int


class Sharing(NamedTuple):
    jobs: int  # runs at once
    workers: int  # of each
    address: str | None = None


def stored(folder: Path) -> Run | None:
    try:
        return load_run(folder)
    except InputError:
        return None


def pending(sweep: Sweep, out: Path) -> list[Pending]:
    """Seed by seed, so that a sweep that is cut short has whole pairs."""
    found: dict[Path, Pending] = {}  # two cells may come to the same config
    for index in range(len(sweep.cells[0].configs)):
        for cell in sweep.cells:
            config = cell.configs[index]
            run = stored(folder := cell.folder(config, out))
            if not (run and run.summary):
                found[folder] = Pending(folder, config, config.federation.rounds - (len(run.metrics) if run else 0))
    return list(found.values())


def share(runs: list[Pending], costs: Costs, jobs: int | None, address: str | None) -> Sharing:
    """Here each run is one process, which wastes least. A cluster's room goes to as many whole cohorts as it holds."""
    configs = [run.config for run in runs]
    threads, memory = max(config.runtime.threads for config in configs), max(map(costs.memory, configs))
    on_a_gpu = MOST_ON_A_GPU * any(choose_device(config.runtime.device).type == "cuda" for config in configs)
    if address is None:
        here = Host(machine.cores(), machine.free_memory(), min(1, torch.cuda.device_count()))
        return Sharing(min(len(runs), jobs or workers_that_fit([here], threads, memory, on_a_gpu)), 1)
    from fedspike.sim.driver import cluster_hosts

    room = workers_that_fit(cluster_hosts(address), threads, memory, on_a_gpu)
    jobs = min(len(runs), room, jobs or -(-room // max(config.federation.per_round for config in configs)))
    return Sharing(jobs, room // jobs, address)


def run_all(runs: list[Pending], out: Path, sharing: Sharing, observe: Observer) -> None:
    """Each run's output goes to a log beside its folder."""
    try:
        (out / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}. Choose another --out.") from None
    engine_for(runs[0].config)  # compiles the kernels once, for all
    waiting, ended = deque(runs), 0
    running: dict[Path, Popen[bytes]] = {}
    with closing(RunFolder(out)), Guard() as guard:  # the first is only the lock
        while waiting or running:
            while waiting and len(running) < sharing.jobs:
                run = waiting.popleft()
                running[run.folder] = _start(run, sharing, guard)
            time.sleep(POLL_SECONDS)
            for folder in [folder for folder, process in running.items() if process.poll() is not None]:
                status, ended, found = running.pop(folder).returncode, ended + 1, stored(folder)
                if status < 0:
                    with log_of(folder).open("a") as log:
                        print(f"Error: it was ended by signal {-status}, as happens when memory runs out.", file=log)
                outcome = (
                    f"{found.summary['accuracy']:.1%}" if found and found.summary else f"failed: {why_not(folder)}"
                )
                observe(Note(f"run {ended}/{len(runs)}  {folder.name}  {outcome}"))


def log_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.log")


def why_not(folder: Path) -> str | None:
    """The error with which a run's last attempt ended, if it did."""
    log = log_of(folder)
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    crashed = any(line.startswith("Traceback") for line in lines)
    return errors[-1] if errors else lines[-1] if crashed else None


def _start(run: Pending, sharing: Sharing, guard: Guard) -> Popen[bytes]:
    file = guard.scratch / f"{run.folder.name}.yaml"
    words = ["resume", run.folder] if (run.folder / CONFIG_FILE).exists() else ["run", file, "--out", run.folder]
    words += ["--ray-address", sharing.address, "--workers", sharing.workers] if sharing.address else ["--inline"]
    try:
        file.write_text(to_yaml(run.config), encoding="utf-8")
        with log_of(run.folder).open("wb") as log:
            command = [sys.executable, "-P", "-m", "fedspike", *map(str, words)]
            return guard.start(command, stdout=log, stderr=log, env=os.environ | {"PYTHONIOENCODING": "utf-8"})
    except OSError as error:
        raise RunError(f"Cannot start the run {run.folder}: {error.strerror}.") from None
