"""Replies as they come from Flower."""

from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fedspike import RunError
from fedspike.server.fleet.messaging import to_reply, to_wire
from fedspike.server.fleet.pool import PooledFleet
from fedspike.server.fleet.simulated import SimulatedFleet


@pytest.fixture
def sent(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    return Message(RecordDict(), 5, "train")


def content(**changes):
    parts = {
        "delta": to_wire({"w": np.float32([1, 2])}),
        "statistics": to_wire({"n": np.array(3)}),
        "metrics": MetricRecord({"num-examples": 7, "loss": 0.5}),
    }
    return RecordDict({name: part for name, part in (parts | changes).items() if part is not None})


def test_a_whole_reply(sent):
    update = to_reply(Message(content(), reply_to=sent), client=4)
    assert (update.client, update.samples, update.metrics, update.nbytes) == (4, 7, {"loss": 0.5}, 16)
    assert (update.delta["w"].tolist(), update.statistics["n"].shape) == ([1, 2], ())


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"metrics": None}, "has no metrics"),
        ({"metrics": MetricRecord({"num-examples": [1, 2]})}, "its weight (sample count) is [1, 2]"),
        ({"metrics": MetricRecord({"loss": 1.0})}, "has no num-examples"),
        ({"metrics": MetricRecord({"num-examples": 1, "loss": [1.0]})}, "cannot be decoded"),
        ({"delta": ArrayRecord({"safetensors": Array("uint8", (4,), "safetensors", b"junk")})}, "cannot be decoded"),
        (
            {"delta": ArrayRecord({"safetensors": Array("uint8", (8,), "safetensors", b"\xff" * 8)})},
            "cannot be decoded",
        ),
    ],
)
def test_a_broken_reply_is_named(sent, changes, reason):
    reply = to_reply(Message(content(**changes), reply_to=sent), client=4)
    assert reason in reply.problem


class Grid:
    def __init__(self, *replies):
        self.replies = replies

    def push_messages(self, messages):
        return ["id"]

    def pull_messages(self, ids):
        return self.replies


def test_a_client_that_fails_or_stays_silent_stops_the_round(sent):
    failure = Message(Error(2, "Traceback\n  File x\nMemoryError: 4 GiB"), reply_to=sent)
    with pytest.raises(RunError, match=r"^A client failed: MemoryError: 4 GiB$"):
        SimulatedFleet(1, None).exchange(Grid(failure), [sent])
    with pytest.raises(RunError, match="1 of 1 clients did not answer"):
        SimulatedFleet(1, 0.01).exchange(Grid(), [sent])


def test_a_pool_yields_replies_in_order_and_holds_few():
    class LastFirst:
        """Answers only the newest message at each look."""

        def __init__(self):
            self.sent = 0

        def push_messages(self, messages):
            self.sent += len(messages)
            return messages

        def pull_messages(self, ids):
            return [SimpleNamespace(metadata=SimpleNamespace(reply_to_message_id=max(ids)), has_error=bool)]

    grid, counts = LastFirst(), []
    replies = PooledFleet(1000, nodes=3).replies(grid, list("abcdefgh"), counts.append)
    seen = [(reply.metadata.reply_to_message_id, grid.sent) for reply in replies]
    assert seen == list(zip("abcdefgh", [3, 4, 5, 6, 7, 8, 8, 8], strict=True))
    assert counts == list(range(1, 9))
