"""The Flower App that pyproject.toml names, for `flwr run .` on a simulation of any number of nodes."""

import functools
import os
import shlex
from pathlib import Path

import fedspike.server  # noqa: F401  # before flwr: this turns off its telemetry

# isort: split
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedspike.client.app import build_app, simulated_site
from fedspike.common.config.checking import KEYS
from fedspike.common.config.idle import refuse_idle
from fedspike.common.config.idle_rules import SIMULATED
from fedspike.common.config.loading import load_config
from fedspike.common.config.schema import Config
from fedspike.server.fleet.pool import PooledFleet
from fedspike.server.round import Server
from fedspike.server.run.start_or_resume import start_run
from fedspike.server.strategy import SDFILStrategy, to_flowers_log

FLOWERS_NAMES = {"num-server-rounds": "federation.rounds", "local-epochs": "train.epochs"}


def config_of(context: Context) -> Config:
    """An empty value leaves a key as the preset or file has it."""
    given = {FLOWERS_NAMES.get(key, key): str(value) for key, value in context.run_config.items() if value != ""}
    words = [f"{key}={value}" for key, value in given.items() if key in KEYS]
    return _loaded(given.get("config", "quickstart"), (*words, *shlex.split(given.get("overrides", ""))))


_loaded = functools.lru_cache(maxsize=1)(load_config)

client = build_app(lambda context: simulated_site(config_of(context)).ready(context))
server = ServerApp()


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, out = config_of(context), str(context.run_config.get("out", ""))
    refuse_idle(config, SIMULATED)
    folder = Path(os.path.abspath(os.path.expanduser(out or "runs/flower")))
    run = start_run(config, folder, to_flowers_log, numbered=not out)[0]
    strategy = SDFILStrategy(Server(run), PooledFleet(config.federation.clients, nodes=None))
    strategy.start(grid)
    summary = strategy.run_summary
    print(f"Test accuracy {summary['accuracy']:.1%} after round {summary['rounds']}. The run is in {run.folder.path}")
