"""`fedspike export`."""

from pathlib import Path
from typing import Annotated

import typer

import fedspike
from fedspike.cli.arguments import Plugins
from fedspike.cli.model_commands import Client, ModelPath, Passes, Timesteps
from fedspike.cli.terminal import result


def export(
    model: ModelPath,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    format: Annotated[
        str | None, typer.Option(metavar="onnx|nir", help="Default: nir if the file's name ends so, and else onnx.")
    ] = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="ONNX for one time step, with its state in and out.")
    ] = False,
    timesteps: Timesteps = None,
    passes: Passes = None,
    client: Client = None,
    plugin: Plugins = None,
) -> None:
    """Write a model for ONNX Runtime or a neuromorphic chip."""
    from fedspike.common import plugins

    plugins.load(plugin or ())
    written = fedspike.export(model, out, format, stream=stream, timesteps=timesteps, passes=passes, client=client)
    result(f"Wrote {written}, {written.stat().st_size / 1e6:.2f} MB. On made-up samples it answers as the model does.")
