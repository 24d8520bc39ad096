"""The steps of a sweep, for `fedspike sweep` and `fedspike.sweep`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedspike.cli import sweep_worker
from fedspike.cli.arguments import absolute
from fedspike.cli.run_commands import check_place
from fedspike.cli.terminal import short
from fedspike.common.config.idle import refuse_idle_in_all
from fedspike.common.config.loading import Source
from fedspike.common.errors import InputError, RunError
from fedspike.common.events import Note, Observer
from fedspike.server.report import REPORT_FILE
from fedspike.sim.sweep import running, tables
from fedspike.sim.sweep.costs import Costs
from fedspike.sim.sweep.grid import Grid
from fedspike.sim.sweep.plan import read_sweep


class Sweeper:
    """Making one checks all the configs and the folder, and writes nothing."""

    def __init__(
        self,
        source: Source,
        overrides: Iterable[str],
        base: str | None,
        out: Path | None,
        jobs: int | None,
        inline: bool,
        address: str | None,
        observe: Observer,
    ) -> None:
        check_place(inline, address, jobs=jobs)
        sweep = read_sweep(source, base, overrides)
        name = "sweep" if isinstance(source, Mapping) else Path(source).stem
        self.folder = folder = absolute(out or Path("runs", name))
        of_no_sweep = os.path.exists(folder) and not (folder / "runs").is_dir()
        if of_no_sweep and (not folder.is_dir() or os.listdir(folder)):
            raise InputError(f"{folder} is neither empty nor a sweep's folder. Choose another --out.")
        self._inline, self._observe, self._costs = inline, observe, Costs(observe)
        cells = [replace(cell, inputs=self._costs.inputs(cell.configs[0])) for cell in sweep.cells]
        self.sweep = replace(sweep, cells=cells)
        if not any(cell.folder(config, folder).exists() for cell in cells for config in cell.configs):
            refuse_idle_in_all((cell.configs[0], self._costs.facts(cell.configs[0])) for cell in cells)
        self._runs = runs = running.pending(self.sweep, folder)
        self._total = total = sum(len(cell.configs) for cell in self.sweep.cells)
        jobs = 1 if self._inline else jobs
        self._sharing = running.share(runs, self._costs, jobs, address) if runs else running.Sharing(1, 1)
        count = f"{total:,} runs" if total > 1 else f"{total} run"
        self.outline = f"{count}, {len(runs):,} still to do, {self._sharing.jobs} at a time"
        if outdated := sum(cell.is_outdated(config, folder) for cell in cells for config in cell.configs):
            why = "their data, its test set, their first model or their code has changed. Their earlier folders stay"
            observe(Note(f"{outdated:,} of the runs are to do again, since {why}."))

    def seconds(self) -> float:
        """An estimate, for the runs that are still to do."""
        ends = [0.0] * self._sharing.jobs
        for run in self._runs:
            workers = min(self._sharing.workers, run.config.federation.per_round)
            ends[ends.index(min(ends))] += self._costs.seconds(run.config, run.rounds_left) / workers
        return max(ends)

    def play(self) -> None:
        self._observe(Note(f"{self.outline}, in {short(self.folder)}"))
        in_workers = partial(running.in_workers, sweep_worker.MAIN, self._sharing.jobs)
        player = partial(running.one_by_one, sweep_worker.play) if self._inline else in_workers
        try:
            if self._runs:
                running.run_all(self._runs, self.folder, self._sharing, player, self._observe)
        except KeyboardInterrupt:
            if self.folder.is_dir():
                self.write_tables()
            raise

    def write_tables(self) -> str:
        return tables.write_tables(self.sweep, self.folder)

    def write_report(self) -> None:
        from fedspike.sim.sweep.report import write_sweep_report

        folder = self.folder
        write_sweep_report(Grid.read(folder), folder.name, folder / REPORT_FILE, folder / "figures")

    def raise_for_failures(self) -> None:
        if failed := running.pending(self.sweep, self.folder):
            count = f"{len(failed):,} of the {self._total:,} runs failed"
            raise RunError(f"{count}; results.csv says why. The same command tries them again.")
