"""`fedspike evaluate` and `fedspike import-fedsnn`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from fedspike.cli.arguments import Json, Plugins
from fedspike.cli.terminal import command, result, tell
from fedspike.common.errors import InputError, RunError


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="RUN|MODEL", help="A run folder or a model file.")],
    data: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="An image folder, an .npz file or a known name. Default: the run's test set."
        ),
    ] = None,
    as_json: Json = False,
    plugin: Plugins = None,
) -> None:
    """Score a model on a test set."""
    from fedspike.common import plugins
    from fedspike.server.rescoring import score_saved_model

    plugins.load(plugin or ())
    scores = score_saved_model(model.expanduser(), data, tell)
    if as_json:
        print(json.dumps(scores))
    else:
        result(f"Accuracy {scores['accuracy']:.2%} on {scores['samples']:,} images")
        result(f"NLL {scores['nll']:.4f}, Brier {scores['brier']:.4f}, ECE {scores['ece']:.4f}")


def import_fedsnn(
    checkpoint: Annotated[Path, typer.Argument(help="The state dict that FedSNN saved for its VGG9-BNTT.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    leak: Annotated[float, typer.Option(min=0, max=1, help="The leak that it was trained with.")] = 0.95,
    image_size: Annotated[
        int | None, typer.Option(min=1, help="The images' side, if it is not a multiple of 8.")
    ] = None,
) -> None:
    """Turn a FedSNN checkpoint into a fedspike model file."""
    out = out.expanduser()
    if os.path.lexists(out):
        raise InputError(f"{out} exists already. Choose another --out.")
    from fedspike.common.fedsnn import read_fedsnn
    from fedspike.common.model_file import write_model

    model = read_fedsnn(checkpoint.expanduser(), leak, image_size)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_model(out, model)
    except OSError as error:
        raise RunError(f"Cannot write {out}: {error.strerror}.") from None
    spec = model.spec
    shape = "×".join(map(str, spec.image_shape))
    result(f"Wrote {out}: T={spec.architecture.timesteps}, {len(spec.classes)} classes, images of {shape}.")
    dataset = {10: "cifar10", 100: "cifar100"}.get(len(spec.classes), "PATH")
    result(f"To score it: {command('evaluate', str(out), '--data', dataset)}")
