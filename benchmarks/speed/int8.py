"""A preset's training step on one thread: in int8, in float32, in an earlier checkout, and under torch.compile.

    python -m benchmarks.speed.int8 best-cifar10 --width 0.5 --peers --earlier CHECKOUT
    python -m benchmarks.speed.int8 paper-cifar10 --earlier CHECKOUT --turns 5

Each contender has a process of its own, and they take turns, one step each. The times are processor time. With --record
they go to benchmarks/results/int8.csv. Compiling takes memory, so trust the peaks only from a second run.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import fedspike
from fedspike.sim.step_bench import peak_mb, prepare_step

OURS, EARLIER, PEER = "fedspike, int8", "earlier checkout", "torch.compile"


def serve(preset: str, width: float, name: str, precision: str) -> None:
    """An earlier checkout runs this too, and its preset may have another width."""
    settings = "runtime.device=cpu", "runtime.threads=1", f"runtime.precision={precision}", "train.lr=1e-6"
    config = fedspike.load_config(preset, f"model.width={width}", *settings)
    trainer, batch = prepare_step(config)
    step: Any = lambda: trainer.step(batch)  # noqa: E731
    if name.startswith(PEER):
        from benchmarks.speed.contenders import check_same_step, compiled, peer
        from fedspike.common.formats.model_file import SavedModel

        model = SavedModel(trainer.task.spec, trainer.learner.export())
        check_same_step(model, batch)
        step = peer(compiled, config, model, batch).train
    elif name == OURS and trainer.precision != precision:
        sys.exit("This processor cannot train in int8.")
    step()
    for _ in sys.stdin:
        began = time.process_time()
        step()
        print(json.dumps([1000 * (time.process_time() - began), peak_mb()]), flush=True)


def take_turns(options: argparse.Namespace) -> dict[str, list[list[float]]]:
    import torch

    from fedspike.common.snn.engines.devices import has_mixed_precision

    precisions = {OURS: "int8", "fedspike, float32": "float32"} | ({EARLIER: "float32"} if options.earlier else {})
    if options.peers:
        precisions[f"{PEER}, float32"] = "float32"
        if has_mixed_precision(torch.device("cpu")):  # other processors emulate it, far more slowly
            precisions[f"{PEER}, bfloat16"] = "mixed"
    running: dict[str, Any] = {}
    found: dict[str, list[list[float]]] = {name: [] for name in precisions}
    for _ in range(options.turns):
        for name, precision in precisions.items():
            if name not in running:
                root = str((options.earlier if name == EARLIER else Path(__file__).parents[2]).resolve())
                command = [sys.executable, __file__, options.preset, f"--width={options.width}"]
                command += ["--contender", name, precision]
                own = {"PYTHONPATH": root, "OMP_NUM_THREADS": "1"}
                running[name] = Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | own)
            print(file=running[name].stdin, flush=True)
            found[name].append(json.loads(running[name].stdout.readline() or sys.exit(f"{name} failed.")))
    for process in running.values():
        process.communicate()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset")
    parser.add_argument("--width", type=float, help="in place of the preset's")
    parser.add_argument("--peers", action="store_true", help="for the networks in vgg.py")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT")
    parser.add_argument("--turns", type=int, default=25)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        return serve(options.preset, options.width, *options.contender)
    options.width = options.width or fedspike.load_config(options.preset).model.width

    from benchmarks import stored
    from benchmarks.accuracy.recipe import processor

    found, rows = take_turns(options), []
    for name, turns in found.items():
        ms, peak = statistics.median(own[0] for own in turns), turns[-1][1]
        ratio = statistics.median(own[0] / ours[0] for own, ours in zip(turns, found[OURS], strict=True))
        print(f"{name:24} {ms:8,.1f} ms {peak:6,.0f} MiB {ratio:5.2f}× the time of int8")
        figures = {"ms": round(ms, 1), "peak_mib": round(peak), "against_int8": round(ratio, 2)}
        named = {"preset": options.preset, "width": options.width, "contender": name}
        rows.append(named | figures | {"processor": processor()})
    if options.record:
        stored.append("int8", rows)


if __name__ == "__main__":
    main()
