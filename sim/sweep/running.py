"""A sweep's runs, side by side in a few worker processes or one by one in this. One's failure stops no other."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from subprocess import Popen
from typing import Any, NamedTuple

import torch

from fedspike.common import machine
from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Note, Observer
from fedspike.common.snn.engines.devices import choose_device
from fedspike.common.snn.engines.loading import engine_for
from fedspike.server.run.folder import RunFolder
from fedspike.server.run.results import CONFIG_FILE
from fedspike.sim.guard import Guard
from fedspike.sim.job import Job, NewRun, Resume
from fedspike.sim.ray.workers import MOST_ON_A_GPU, Host, workers_that_fit
from fedspike.sim.sweep.costs import Costs
from fedspike.sim.sweep.grid import stored, usual_metric
from fedspike.sim.sweep.plan import Sweep


class Pending(NamedTuple):
    folder: Path
    config: Config
    rounds_left: int


class Sharing(NamedTuple):
    jobs: int  # runs at once
    workers: int  # of each
    address: str | None = None


class Order(NamedTuple):
    job: Job
    folder: Path
    workers: int
    address: str | None

    @property
    def log(self) -> Path:
        return log_of(self.folder)


Player = Callable[[Iterator[Order]], Generator[Order, None, None]]  # plays them, and gives each back as it ends


def pending(sweep: Sweep, out: Path) -> list[Pending]:
    """Seed by seed, so that a sweep that is cut short has whole pairs."""
    found: dict[Path, Pending] = {}  # two cells may come to the same config
    for index in range(len(sweep.cells[0].configs)):
        for cell in sweep.cells:
            config = cell.configs[index]
            run = stored(folder := cell.folder(config, out))
            if not (run and run.summary):
                done = len(run.metrics) if run else 0
                found[folder] = Pending(folder, config, config.federation.rounds - done)
    return list(found.values())


def share(runs: list[Pending], costs: Costs, jobs: int | None, address: str | None) -> Sharing:
    """Here each run is one process, which wastes least. A cluster's room goes to as many whole cohorts as it holds."""
    configs = [run.config for run in runs]
    threads, memory = max(config.runtime.threads for config in configs), max(map(costs.memory, configs))
    on_a_gpu = MOST_ON_A_GPU * any(choose_device(config.runtime.device).type == "cuda" for config in configs)
    if address is None:
        here = Host(machine.cores(), machine.free_memory(), min(1, torch.cuda.device_count()))
        return Sharing(min(len(runs), jobs or workers_that_fit([here], threads, memory, on_a_gpu)), 1)
    from fedspike.sim.ray.driver import cluster_hosts

    room = workers_that_fit(cluster_hosts(address), threads, memory, on_a_gpu)
    jobs = min(len(runs), room, jobs or -(-room // max(config.federation.per_round for config in configs)))
    return Sharing(jobs, room // jobs, address)


def run_all(runs: list[Pending], out: Path, sharing: Sharing, player: Player, observe: Observer) -> None:
    """Each run's output goes to a log beside its folder."""
    try:
        (out / "runs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}. Choose another --out.") from None
    engine_for(runs[0].config)  # compiles the kernels once, for all
    orders = (_order(run, sharing) for run in runs)
    with closing(RunFolder(out)), closing(player(orders)) as ended:  # the first is only the lock
        for count, order in enumerate(ended, start=1):
            found, folder = stored(order.folder), order.folder
            if found and found.summary:
                key = usual_metric([found])
                outcome = f"{key.replace('_', ' ')} {found.summary[key]:.1%}"
            else:
                outcome = f"failed: {why_not(folder)}"
            observe(Note(f"run {count}/{len(runs)}  {folder.name}  {outcome}"))


def one_by_one(play: Callable[[Order], None], orders: Iterator[Order]) -> Generator[Order, None, None]:
    """A Player, given `play`."""
    for order in orders:
        play(order)
        yield order


def in_workers(function: str, count: int, orders: Iterator[Order]) -> Generator[Order, None, None]:
    """A Player, given a worker's function and their number. One that dies takes only its own run with it."""
    busy: dict[Any, tuple[Popen[bytes], Order]] = {}  # by the connection to the worker
    with Guard() as guard:

        def give_next(worker: tuple[Connection, Popen[bytes]] | None = None) -> None:
            if order := next(orders, None):
                connection, process = worker or guard.call(function)
                with suppress(ConnectionError):  # it has died, which `wait` will show
                    connection.send(order)
                busy[connection] = process, order

        for _ in range(count):
            give_next()
        while busy:
            connection: Any = wait(list(busy))[0]
            process, order = busy.pop(connection)
            try:
                connection.recv()
            except (EOFError, ConnectionError):
                _log_death(order, process.wait())
                give_next()
            else:
                give_next((connection, process))
            yield order


def _log_death(order: Order, status: int) -> None:
    how = f"by signal {-status}, as happens when memory runs out" if status < 0 else f"with status {status}"
    with suppress(OSError), order.log.open("a") as log:
        print(f"Error: it was ended {how}.", file=log)


def _order(run: Pending, sharing: Sharing) -> Order:
    try:
        log_of(run.folder).write_bytes(b"")
    except OSError as error:
        raise RunError(f"Cannot start the run {run.folder}: {error.strerror}.") from None
    config = run.config.with_given({})  # a key may be idle in this run, and act in another
    job = Resume(run.folder) if (run.folder / CONFIG_FILE).exists() else NewRun(config, run.folder)
    return Order(job, run.folder, sharing.workers, sharing.address)


def log_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.log")


def why_not(folder: Path) -> str | None:
    """The error with which a run's last attempt ended, if it did."""
    log = log_of(folder)
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    errors = [line.removeprefix("Error: ") for line in lines if line.startswith("Error: ")]
    crashed = any(line.startswith("Traceback") for line in lines)
    return errors[-1] if errors else lines[-1] if crashed else None
