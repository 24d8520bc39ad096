"""A real server holds one reply at a time, and sums them in an order that their arrival does not change."""

import tempfile
import tracemalloc

import numpy as np

from fedspike.common.wire.update import Update, unreadable
from fedspike.server.fleet.spool import in_summing_order

SIZE = 2**20


def reply(client):
    delta = {"w": np.full(SIZE // 4, client, np.float32)}
    return Update(client, delta, {"n": np.array(client)}, 10 + client // 2, {"loss": 1.0}, {"c": np.ones(client)})


def test_replies_come_back_whole_and_largest_first(tmp_path):
    gone = unreadable(9, "gone")
    *found, last = in_summing_order([reply(1), gone, reply(3), reply(0), reply(2)], tmp_path)
    np.testing.assert_equal([vars(own) for own in found], [vars(reply(client)) for client in (2, 3, 0, 1)])
    assert last == gone


def test_memory_does_not_grow_with_the_cohort(tmp_path):
    tracemalloc.start()
    try:
        assert sum(own.delta["w"][0] for own in in_summing_order(map(reply, range(40)), tmp_path)) == 780
        assert tracemalloc.get_traced_memory()[1] < 8 * SIZE
    finally:
        tracemalloc.stop()


def test_no_update_can_be_read_from_the_disk(tmp_path, monkeypatch):
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: files.append(make(dir=dir)) or files[0])
    waiting = in_summing_order([reply(7)], tmp_path)
    files[0].seek(0)
    content = files[0].read()
    assert (len(content) > SIZE, np.float32([7] * 4).tobytes() in content, list(tmp_path.iterdir())) == (
        True,
        False,
        [],
    )
    assert (len(list(waiting)), files[0].closed) == (1, True)
