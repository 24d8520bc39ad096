"""The server's commands for a real federation: partition, serve and testbed."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedspike.cli.arguments import DEFAULT_CREDENTIALS, Credentials, EdgeWords, RunFolder, absolute, configured
from fedspike.cli.run_commands import new_run
from fedspike.cli.terminal import command, result, short, tell
from fedspike.common.errors import InputError
from fedspike.common.fast_imports import loading


def partition(
    words: EdgeWords = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the shards.")] = Path("shards"),
) -> None:
    """Cut a dataset into one shard for each device, for trials."""
    config, folder = configured(words, "edge")[0], absolute(out)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    with loading():
        from fedspike.sim.testbed.shards import TEST_FILE, dealt, write_npz, write_shards

    config, data, owners = dealt(config, tell)
    for path, shard in write_shards(data, owners, folder).items():
        result(f"{short(path)}: {len(shard):,} {data.kind.many} of {len(set(shard.labels.tolist()))} classes")
    write_npz(folder / TEST_FILE, "test", data.test, data)
    result(f"{short(folder / TEST_FILE)}: {len(data.test):,} test {data.kind.many}, for the server's data.source")


def serve(
    words: EdgeWords = None,
    credentials: Credentials = DEFAULT_CREDENTIALS,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder; a run in it goes on. Default: runs/NAME-served.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="Default: every interface, at the provisioned port.")
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics, by default on loopback.")
    ] = None,
) -> None:
    """Run the server of a real federation."""
    from fedspike.cli.progress import watch
    from fedspike.server.status.prometheus import metrics_address

    config, name = configured(words, "edge", may_go_on=True)
    folder = absolute(out or Path("runs", f"{name}-served"))
    scraped = None if metrics is None else metrics_address(metrics)
    with loading():
        from fedspike.server.flower import serving

    watch(
        lambda view: serving.serve(config, absolute(credentials), folder, listen, view, scraped),
        way_on=lambda folder: command(*sys.argv[1:]),
    )


def testbed(
    words: EdgeWords = None,
    out: RunFolder = None,
    slow: Annotated[
        float, typer.Option(min=1, max=1000, metavar="FACTOR", help="Make the last node so many times slower.")
    ] = 1,
) -> None:
    """Run a real server and real nodes on this machine, over TLS."""
    from fedspike.cli.progress import watch

    job = new_run(*configured(words, "edge"), out)
    with loading():
        from fedspike.sim.testbed import processes

    watch(lambda view: processes.run_testbed(job, view, slow), way_on=lambda folder: command("resume", folder))


def prepare_volumes(
    root: Path, host: str, clients: int, overrides: Annotated[list[str] | None, typer.Argument()] = None
) -> None:
    """The first step of docker-compose.yml. Not public."""
    from fedspike.common.config.loading import load_config, with_settings
    from fedspike.sim.testbed.volumes import fill_volumes

    config = load_config({"extends": "edge", "federation": {"clients": clients, "per_round": clients}}, overrides or [])
    fill_volumes(with_settings(config, {"federation.clients": clients}), root, host, tell)


def claim_device(unclaimed: Path, own: Path) -> None:
    """The first step of a device in docker-compose.yml. Not public."""
    from fedspike.sim.testbed.container_identity import claim

    claim(unclaimed, own)
