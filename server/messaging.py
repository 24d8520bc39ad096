"""Sending Flower messages and collecting their replies, and what the replies hold."""

import io
import time
from collections.abc import Callable
from typing import cast

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from numpy.lib.format import read_array

import fedspike
from fedspike.common.errors import RunError
from fedspike.common.tensors import Arrays
from fedspike.common.update import PROTOCOL, Reply, Unreadable, Update

POLL_SECONDS = 0.02
NO_EXPIRY = 10 * 365 * 86400.0  # Flower's default of 12 hours is shorter than a paper-size round can be


def exchange(
    grid: Grid,
    messages: list[Message],
    timeout: float | None,
    progress: Callable[[int], None] = lambda count: None,
) -> list[Message]:
    """Every reply, or a RunError: going on without one would change the result of a seeded run."""
    pending = set(grid.push_messages(messages))
    if "" in pending or len(pending) != len(messages):
        raise RunError("Flower did not accept a message: one of the nodes is gone.")
    began, replies = time.monotonic(), []
    while pending:
        if timeout is not None and time.monotonic() - began > timeout:
            raise RunError(f"{len(pending)} of {len(messages)} clients did not answer within {timeout:g} s.")
        time.sleep(POLL_SECONDS)
        for reply in grid.pull_messages(list(pending)):
            if reply.has_error():
                raise RunError(_cause(reply.error.reason or f"Flower error {reply.error.code}"))
            pending.discard(reply.metadata.reply_to_message_id)
            replies.append(reply)
            progress(len(replies))
    return replies


def greet(grid: Grid, clients: int, timeout: float | None) -> dict[int, int]:
    """Wait for the nodes, and ask each which client it is: node ids are random. Returns client → node."""
    began = time.monotonic()
    while len(nodes := list(grid.get_node_ids())) < clients:
        if timeout is not None and time.monotonic() - began > timeout:
            raise RunError(f"Only {len(nodes)} of {clients} nodes (federation.clients) joined within {timeout:g} s.")
        time.sleep(POLL_SECONDS)
    node_of = {}
    for reply in exchange(grid, [Message(RecordDict(), node, "query.hello") for node in nodes], timeout):
        about = reply.content.config_records["hello"]
        if about["protocol"] != PROTOCOL:
            raise RunError(
                f"A client runs fedspike {about['version']!r}, and the server {fedspike.__version__}. Install the same."
            )
        node_of[cast(int, about["client"])] = reply.metadata.src_node_id
    if missing := set(range(clients)) - node_of.keys():
        raise RunError(f"No node has partition-id {min(missing)}, and federation.clients is {clients}.")
    return node_of


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    # Not Array.numpy(), which would also open a zip archive.
    return {name: read_array(io.BytesIO(array.data), allow_pickle=False) for name, array in record.items()}


def to_reply(message: Message, client: int) -> Reply:
    if message.has_error():
        return Unreadable(client, _cause(message.error.reason or ""))
    try:
        parts, metrics = message.content.array_records, dict(message.content.metric_records["metrics"])
        samples = cast(int, metrics.pop("num-examples"))
        numbers = {name: float(cast(float, value)) for name, value in metrics.items()}
        return Update(client, from_record(parts["delta"]), from_record(parts["statistics"]), samples, numbers)
    except KeyError as error:
        return Unreadable(client, f"its reply has no {error.args[0]}")
    except Exception as error:  # no reply, however it is broken, may stop the server
        return Unreadable(client, f"its reply cannot be decoded ({str(error)[:100]})")


def _cause(reason: str) -> str:
    """One line from what Flower sends, which in a simulation is "<class 'Kind'>:<'a whole traceback'>"."""
    kind, wrapped, text = reason.partition(":<'")
    lines = (text.removesuffix("'>") if wrapped else reason).strip().splitlines() or ["no reason given"]
    if wrapped and "ray.exceptions.OutOfMemoryError" in kind:
        return "Ray killed a worker because memory ran out. Use fewer --workers."
    if wrapped and "ray.exceptions.Actor" in kind:
        return f"A Ray worker died and could not be replaced: {lines[-1].strip()[:300]}"
    return f"A client failed: {lines[-1].rpartition('Message: ')[2].strip()[:300]}"
