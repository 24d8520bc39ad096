"""A user's codec, top-k, and the bytes that a run counts."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, model_bytes, records, settings, summary
from rounds import turn
from safetensors.numpy import load_file

import fedspike
from fedspike import plugin
from fedspike.common.codecs.deflate import deflated
from fedspike.common.errors import RejectedError
from fedspike.common.stages.compression import STATISTICS, Compression
from fedspike.common.stages.privacy import Privacy
from fedspike.common.tensors import ModelState, byte_count
from fedspike.common.wire.update import Update
from fedspike.server.state import read_checkpoint

SIGNS = f"plugins={ROOT / 'examples/own_codec.py'}", "compression.name=signs"
MODEL = ModelState({"a": np.float32([[1, -5], [2, 0]]), "b": np.float32([4, -3])}, {})
NO_STATISTICS = {STATISTICS: deflated()}


class Half(plugin.Codec):
    def encode(self, delta, client):
        return {name: array.astype("float16") for name, array in delta.items()}

    def decode(self, payload, like):
        return {name: payload[name].astype("float32") for name in like}


@pytest.fixture
def run(small_npz):
    return lambda *words: fedspike.run("quickstart", *settings(small_npz, *words), inline=True, progress=False).folder


def top_k(share):
    return Compression.of(fedspike.load_config("quickstart", "compression.name=top-k", f"compression.share={share}"))


def model_of(folder):
    return read_checkpoint(folder / "checkpoint.safetensors").model


def test_a_run_counts_what_encode_returns_and_what_it_sends_down(run):
    plugin.codec("half")(Half)
    folder = run("compression.name=half", "compression.download=float16", "federation.rounds=2")
    model = model_of(folder)
    half, statistics = byte_count(model.weights) // 2, byte_count(model.statistics)
    for line in records(folder):
        assert half + statistics / 2 < line["upload_bytes"] / 3 < half + statistics == line["download_bytes"] / 3
    assert summary(folder)["download_bytes"] == 6 * (half + statistics)


def test_a_methods_extras_count_on_their_way_down(train):
    model = model_of(folder := train("method.name=scaffold"))
    first, second, _ = (line["download_bytes"] for line in records(folder))
    assert (first, second - first) == (3 * byte_count(model.arrays), 3 * byte_count(model.weights))


def test_the_example_keeps_its_error_between_rounds_and_across_a_resume(cli, run):
    words = *SIGNS, "train.schedule=constant"
    whole, half = run(*words), run(*words, "federation.rounds=2")
    assert cli("resume", half, "federation.rounds=3", "--inline").status == 0
    assert model_bytes(half) == model_bytes(whole) != model_bytes(run(*words, "compression.feedback=0"))
    model = model_of(whole)
    signs = sum(-(-own.size // 8) + 4 for own in model.weights.values())
    assert 0.5 < (records(whole)[0]["upload_bytes"] / 3 - signs) / byte_count(model.statistics) < 1


def test_top_k_sends_the_largest_and_the_rest_later():
    stage, memory, received = top_k(1 / 3), {}, []
    for delta in (MODEL.weights, *[{name: 0 * own for name, own in MODEL.weights.items()}] * 2):
        sent = stage.seal(Update(0, delta, {}, 1, {}), turn(memory=memory))
        memory = sent.memory
        assert sent.nbytes - sent.delta[STATISTICS].nbytes == 2 * 8
        received.append(np.concatenate([own.ravel() for own in stage.open(sent, MODEL).delta.values()]).tolist())
    assert received == [[0, -5, 0, 0, 4, 0], [0, 0, 2, 0, 0, -3], [1, 0, 0, 0, 0, 0]]


def test_top_k_hides_no_nan():
    sent = top_k(0.1).seal(Update(0, MODEL.weights | {"b": np.float32([np.nan, 0])}, {}, 1, {}), turn())
    assert np.isnan(top_k(0.1).open(sent, MODEL).delta["b"][0])


@pytest.mark.parametrize(
    "payload",
    [
        {},
        {"positions": np.uint32([6]), "values": np.float32([1])},
        {"positions": np.float32([1]), "values": np.float32([1])},
        {"positions": np.uint32([0, 1]), "values": np.float32([1, 2, 3])},
    ],
)
def test_a_payload_that_cannot_be_decoded_drops_its_update(payload):
    with pytest.raises(RejectedError, match=r"cannot be decoded \(the codec top-k failed"):
        top_k(0.5).open(Update(0, payload | NO_STATISTICS, {}, 1, {}), MODEL)


def test_a_codec_cannot_change_the_global_weights():
    plugin.codec("rude")(type("Rude", (Half,), {"decode": lambda self, payload, like: like["b"].fill(0)}))
    stage = Compression.of(fedspike.load_config("quickstart", "compression.name=rude"))
    with pytest.raises(RejectedError, match="read-only"):
        stage.open(Update(0, NO_STATISTICS, {}, 1, {}), MODEL)


def test_an_asynchronous_client_keeps_the_memory_of_the_round_that_gave_it_its_task(train):
    folder = train("compression.name=top-k", "federation.mode=async", "federation.buffer=1", "fleet.spread=4")
    lines = records(folder)
    began = {line["clients"][0]: line["round"] - line["staleness"][0] for line in lines}
    assert any(line["staleness"][0] for line in lines)
    assert {path.stem for path in folder.glob("clients/*")} == {f"{client}-{own}" for client, own in began.items()}
    assert all(load_file(path)["codec.plain.unsent"].any() for path in folder.glob("clients/*"))


@pytest.mark.parametrize(
    ("changes", "words", "cause"),
    [
        ({"decode": lambda self, payload, like: {}}, [], "does not give a trial's Δ back: .* is missing"),
        ({"encode": lambda self, delta, client: {"a": "text"}}, [], "The codec mine failed"),
        ({"encode": lambda self, delta, client: client.state.update(delta), "remembers": False}, [], "client.state"),
        ({}, ["privacy.epsilon=8"], "needs a record of who trained when"),
        ({}, ["compression.share=1"], "compression.share"),
    ],
)
def test_a_codec_that_cannot_work_is_refused_before_the_run(run, tmp_path, changes, words, cause):
    plugin.codec("mine")(type("Mine", (Half,), changes))
    with pytest.raises(fedspike.InputError, match=cause):
        run("compression.name=mine", *words)
    assert not list(tmp_path.glob("runs/*"))


def test_only_a_codec_can_be_registered_as_one():
    with pytest.raises(fedspike.InputError, match="goes on a subclass"):
        plugin.codec("mine")(lambda delta: delta)


def test_what_a_plain_round_left_unsent_never_leaves_with_a_private_one():
    stage, privacy = top_k(0.2), Privacy(clip=1, statistics_clip=1, statistics_share=0.1)
    later = replace(turn(memory=stage.seal(Update(0, MODEL.weights, {}, 1, {}), turn()).memory), model=MODEL)

    def sent(update):
        return any(array.any() for array in stage.open(stage.seal(update, later), MODEL).delta.values())

    assert (sent(later.unchanged()), sent(privacy.seal(later.unchanged(), later))) == (True, False)
