"""`fedspike bench` and `fedspike presets`."""

import json
from typing import Annotated

import typer

from fedspike.cli.arguments import Json, Words, source_and_overrides
from fedspike.cli.terminal import command, result


def bench(
    words: Words = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Default: runtime.threads, as a client uses.")] = None,
    as_json: Json = False,
) -> None:
    """Time one training step, and measure its peak memory."""
    from fedspike.common.config.loading import load_config, with_settings

    config = load_config(*source_and_overrides(words))
    if threads:
        config = with_settings(config, {"runtime.threads": threads})
    from fedspike.sim.step_bench import time_step

    found = time_step(config)
    if as_json:
        print(json.dumps(found))
        return
    result(
        "{step_seconds:.3f} s a step ({images_per_second:,.1f} images a second), peak memory {peak_mb:,.0f} MiB\n"
        "Median of {steps_timed} steps; batch {batch_size}, T={timesteps}, {parameters:,} parameters\n"
        "Device: {device}, engine: {engine}, threads: {threads}".format_map(found)
    )


def presets(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PRESET|FILE.yaml] [key=value ...]", help="The config to print."),
    ] = None,
) -> None:
    """List the presets, or print one config with every key."""
    from fedspike.common.config.loading import PRESETS, load_config, to_yaml

    if words:
        result(to_yaml(load_config(*source_and_overrides(words))).rstrip())
        return
    for name, path in PRESETS.items():
        result(f"{name:<16}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
    result(f"\nTo see every key of one: {command('presets', 'quickstart')}")
