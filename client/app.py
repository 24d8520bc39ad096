"""The Flower ClientApp. It only translates: messages in, plain code, messages out."""

import functools
from collections.abc import Callable
from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import fedspike
from fedspike.client.pipeline import answer
from fedspike.client.training import Hardware
from fedspike.common.config.schema import Config
from fedspike.common.data.dataset import Samples
from fedspike.common.data.partition import assign_owners
from fedspike.common.data.sources import load_dataset
from fedspike.common.tensors import ModelState
from fedspike.common.update import PROTOCOL, Task


def client_app(config: Config) -> ClientApp:
    """A ClientApp for a Flower simulation of your own. Node k trains on shard k of the config's data."""
    return build_app(functools.partial(_shard, config), Hardware.of(config))


def build_app(shard_of: Callable[[int], Samples], hardware: Hardware) -> ClientApp:
    app = ClientApp()

    @app.query("hello")
    def hello(message: Message, context: Context) -> Message:
        about = ConfigRecord({"client": _client(context), "protocol": PROTOCOL, "version": fedspike.__version__})
        return Message(RecordDict({"hello": about}), reply_to=message)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        content, client = message.content, _client(context)
        task = Task.model_validate_json(cast(str, content.config_records["config"]["task"]))
        model = ModelState.of({name: array.numpy() for name, array in content.array_records["arrays"].items()})
        update = answer(task, model, shard_of(client), client, hardware)
        reply = RecordDict({"metrics": MetricRecord({"num-examples": update.samples, **update.metrics})})
        for part, arrays in (("delta", update.delta), ("statistics", update.statistics)):
            reply[part] = ArrayRecord({name: Array(array) for name, array in arrays.items()})
        return Message(reply, reply_to=message)

    return app


def _client(context: Context) -> int:
    return int(context.node_config["partition-id"])


def _shard(config: Config, client: int) -> Samples:
    return _shards(config)(client)


@functools.lru_cache(maxsize=1)
def _shards(config: Config) -> Callable[[int], Samples]:
    """Workers last for the whole simulation and serve any client, so each reads the data once."""
    train = load_dataset(config.data).train
    owners = assign_owners(train.labels, config)
    return lambda client: train[owners == client]
