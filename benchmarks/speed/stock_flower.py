"""Flower's own FedAvg on Ray, with clients that train the SpikingJelly model: the peer in simulation.py.

    python -m benchmarks.speed.stock_flower WORKERS [key=value ...]

It has simulation.yaml's network, shards and optimiser, and prints each round's seconds and samples as JSON.
"""

import functools
import itertools
import json
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback

import fedspike
import fedspike.sim  # before flwr and ray: this turns off their telemetry

# isort: split
import numpy as np
import ray
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch.nn import functional as F

from benchmarks.speed.contenders import jelly
from fedspike.client.training.epochs import batches
from fedspike.common import machine
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import normalise
from fedspike.common.data.sources import load_dataset
from fedspike.common.events import ignore
from fedspike.common.snn.models.from_spec import make_network
from fedspike.common.snn.spec import ModelSpec
from fedspike.server.run.start_or_resume import first_state
from fedspike.sim.ray import cluster


def train(config: Config, spec: ModelSpec, stored: list, message: Message, context: Context) -> Message:
    machine.keep_freed_memory()
    torch.set_num_threads(1)
    samples, owners = ray.get(stored[0])
    shard, settings = samples[owners == context.node_config["partition-id"]], config.train
    model = jelly(make_network(spec))
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay)
    for epoch in range(settings.epochs):
        for chosen in batches(len(shard), settings.batch_size, np.random.default_rng(epoch)):
            optimiser.zero_grad()
            F.cross_entropy(model(normalise(shard.values[chosen])[None]), torch.tensor(shard.labels[chosen])).backward()
            optimiser.step()
    reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(shard)})}
    return Message(RecordDict(reply), reply_to=message)  # type: ignore[arg-type]


def main() -> None:
    config = fedspike.load_config(Path(__file__).with_name("simulation.yaml"), "model.shift=false", *sys.argv[2:])
    data, federation = load_dataset(config.data), config.federation
    state, ends, samples = first_state(config, data, ignore), [], []
    server, client = ServerApp(), ClientApp()

    def count(replies: list[RecordDict], key: str) -> MetricRecord:
        samples.append(sum(reply.metric_records["metrics"][key] for reply in replies))  # type: ignore[misc]
        return MetricRecord()

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        share, clients = federation.per_round / federation.clients, federation.clients
        strategy = FedAvg(share, 0.0, federation.per_round, min_available_nodes=clients, train_metrics_aggr_fn=count)
        first = ArrayRecord(jelly(state.saved_model.network()).state_dict())
        strategy.start(grid, first, federation.rounds, evaluate_fn=lambda round, arrays: ends.append(time.monotonic()))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        cluster.start_here(int(sys.argv[1]), 0, 2**30, Path(scratch))
        client.train()(functools.partial(train, config, state.spec, [ray.put((data.train, state.owners))]))
        logging.getLogger("flwr").setLevel(logging.ERROR)
        run_simulation(server, client, federation.clients, backend_config={"client_resources": {"num_cpus": 1}})
    seconds = (later - earlier for earlier, later in itertools.pairwise(ends))
    print(json.dumps([{"seconds": taken, "samples": size} for taken, size in zip(seconds, samples, strict=True)]))


if __name__ == "__main__":
    main()
