"""A paper-size training step on fedspike and on SpikingJelly, side by side.

    pip install -e '.[bench]'
    python benchmarks/training_step.py [--data CIFAR10.npz] [--threads N] [--repeats N] [key=value ...]

Each contender runs in a process of its own, so that its peak memory is its own, and they take turns, so
that a busy machine slows all alike. fedspike runs a client's real step, SDFIL loss included; SpikingJelly
has plain cross-entropy. It also gets a turn with the allocator setting that fedspike's clients use.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from torch.nn import functional as F

import fedspike
from fedspike.common import machine
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import normalise
from fedspike.common.events import ignore
from fedspike.common.model_file import SavedModel
from fedspike.common.snn.encoders import poisson
from fedspike.common.snn.vgg9 import VGG9
from fedspike.server.starting import first_model
from fedspike.sim.step_bench import bench_batch, peak_mb, prepare_step

OURS = "fedspike"
PEERS = {  # name: (step mode, keeps freed memory)
    "SpikingJelly, multi-step": ("m", False),
    "SpikingJelly, multi-step, allocator tuned": ("m", True),
    "SpikingJelly, single-step": ("s", False),
    "SpikingJelly, single-step, allocator tuned": ("s", True),
}
TIMED_STEPS = 3


def our_step(config: Config) -> Callable[[], object]:
    trainer, batch = prepare_step(config)
    return lambda: trainer.step(batch)


def peer_step(config: Config, step_mode: str, tuned: bool) -> Callable[[], object]:
    from spikingjelly_vgg9 import JellyVGG9

    if tuned:
        machine.keep_freed_memory()
    torch.set_num_threads(config.runtime.threads)
    batch, spec = bench_batch(config)
    model = JellyVGG9(SavedModel(spec, first_model(config, spec, ignore)).network(), step_mode)
    train = config.train
    optimiser = torch.optim.SGD(model.parameters(), train.lr, train.momentum, weight_decay=train.weight_decay)

    def step() -> None:
        images = normalise(batch.images)
        spikes = poisson(images, torch.rand(config.model.timesteps, *images.shape), signed=True)
        optimiser.zero_grad()
        F.cross_entropy(model(spikes), torch.tensor(batch.labels)).backward()
        optimiser.step()

    return step


def check_same_network(config: Config) -> None:
    """Refuse to compare unless the peer computes our logits and gradients. In float64, so no spike flips."""
    from spikingjelly_vgg9 import JellyVGG9

    batch, spec = bench_batch(config)
    spec = spec.model_copy(update={"architecture": spec.architecture.model_copy(update={"timesteps": 3})})
    images = 2 * normalise(batch.images[:4]).sign().double()  # these fire at every step
    for step_mode in "ms":
        ours = VGG9(spec)
        ours.initialise(2, torch.Generator().manual_seed(0))
        peer = JellyVGG9(ours, step_mode).double()
        logits = ours.double()(images), peer(images.sign().expand(3, *images.shape))
        torch.testing.assert_close(*logits)
        firsts = next(ours.parameters()), next(peer.parameters())
        gradients = (torch.autograd.grad(y.square().sum(), w) for y, w in zip(logits, firsts, strict=True))
        torch.testing.assert_close(*gradients)


def measure(name: str, config: Config) -> None:
    step = our_step(config) if name == OURS else peer_step(config, *PEERS[name])
    times = []
    for _ in range(1 + TIMED_STEPS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    print(json.dumps({"seconds": times[1:], "peak_mb": peak_mb()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--data", default="cifar10", help="default: the bundled images, in CIFAR-10's shape")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    settings = [f"data.source={options.data}", f"runtime.threads={options.threads}", "runtime.device=cpu"]
    config = fedspike.load_config("paper-cifar10", "model.surrogate_height=1", *settings, *options.overrides)
    if options.contender:
        return measure(options.contender, config)

    check_same_network(config)
    times: dict[str, list[float]] = {name: [] for name in (OURS, *PEERS)}
    peaks: dict[str, list[float]] = {name: [] for name in times}
    for _ in range(options.repeats):
        for name in times:
            command = [sys.executable, *sys.argv, "--contender", name]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
            print(name, found, file=sys.stderr)
            times[name] += found["seconds"]
            peaks[name].append(found["peak_mb"])
    seconds = {name: statistics.median(values) for name, values in times.items()}
    peak = {name: statistics.median(values) for name, values in peaks.items()}
    print("| | Step, median (range) | Peak memory |\n|---|---|---|")
    for name, values in times.items():
        print(f"| {name} | {seconds[name]:.2f} s ({min(values):.2f} to {max(values):.2f}) | {peak[name]:,.0f} MiB |")
    print(f"\nSpeed against the fastest peer: {min(seconds[name] for name in PEERS) / seconds[OURS]:.2f}×")
    print(f"Memory against the smallest peer: {peak[OURS] / min(peak[name] for name in PEERS):.2f}×")


if __name__ == "__main__":
    main()
