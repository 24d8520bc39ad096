"""A training step on a GPU, on fedspike and on its peers, into benchmarks/results/gpu.csv.

    pip install -e '.[bench]'
    python -m benchmarks.speed.gpu

Each figure has a process of its own. They start side by side, which takes about 30 GB of memory on the host and as
much on the GPU, and are then timed one at a time.
"""

import csv
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import torch

from benchmarks.speed.contenders import CONTENDERS, FLOOR, JELLY, OURS
from benchmarks.speed.step import fresh
from benchmarks.stored import RESULTS

RESULT = RESULTS / "gpu.csv"
NAMES = OURS, JELLY, "snnTorch", "torch.compile", FLOOR
CASES = list(product(NAMES, ("paper", "narrow-2"), ("float32", "mixed")))
WARM_UP, STEPS = 3, 15


def prepare(name: str, shape: str, precision: str) -> Callable[[], object]:
    config, model, batch = fresh(shape, "runtime.device=cuda", f"runtime.precision={precision}")
    torch.set_num_threads(1)
    step = CONTENDERS[name](config, model, batch).train
    if name == "torch.compile":  # takes minutes
        step()
    return step


def milliseconds_of(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - began)


def measure(name: str, shape: str, precision: str, all_ready: Any, alone: Any) -> dict[str, Any]:
    try:
        step = prepare(name, shape, precision)
    finally:
        all_ready.wait()
    with alone:
        # fedspike keeps to cuDNN's repeatable algorithms. The others may search for its fastest.
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = name == OURS, name != OURS
        for _ in range(WARM_UP):
            step()
        torch.cuda.reset_peak_memory_stats()
        median = statistics.median(milliseconds_of(step) for _ in range(STEPS))
        figures = {"milliseconds": round(median, 2), "peak_mb": round(torch.cuda.max_memory_allocated() / 2**20)}
        torch.cuda.empty_cache()
    machine = {"gpu": torch.cuda.get_device_name(), "torch": str(torch.__version__)}
    row = {"contender": name, "shape": shape, "precision": precision} | figures | machine
    print(*row.values(), sep=", ", flush=True)
    return row


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device here.")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(CASES), context) as pool:
        turns = manager.Barrier(len(CASES)), manager.Lock()
        rows = [job.result() for job in [pool.submit(measure, *case, *turns) for case in CASES]]
    with RESULT.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
