import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
from helpers import records, summary
from hypothesis import given
from hypothesis import strategies as st
from rounds import turn

from fedspike.common.codecs.quantised import BLOCK
from fedspike.common.config.schema import CompressionConfig
from fedspike.common.errors import RejectedError
from fedspike.common.stages.compression import STATISTICS, Compression
from fedspike.common.tensors import ModelState, mismatch
from fedspike.common.wire.download import narrowed, widened
from fedspike.common.wire.update import Update
from fedspike.server.aggregation.checks import check_tensors

TOP = {"int8": 127, "int4": 7}
codecs = st.sampled_from(list(TOP))


def stage(name):
    return Compression(chosen=CompressionConfig(name=name))


def sealed(model, name):
    return stage(name).seal(Update(0, model.weights, model.statistics, 1, {}), turn())


def encode(model, name):
    return sealed(model, name).delta["deflated"].tobytes()


def decode(payload, name, model):
    sent = sealed(model, name)
    update = stage(name).open(replace(sent, delta=sent.delta | {"deflated": np.frombuffer(payload, np.uint8)}), model)
    check_tensors(update, model, {})
    return ModelState(update.delta, update.statistics)


def update_of(shapes, scale=1.0, seed=0):
    rng = np.random.default_rng(seed)
    weights = {f"w{i}": np.asarray(scale * rng.laplace(size=shape), np.float32) for i, shape in enumerate(shapes)}
    return ModelState(weights, {"n.running_var": rng.random(3, np.float32), "n.num_batches_tracked": np.array(7)})


MODEL = update_of([(3, 100), (5,)])


@given(
    codecs,
    st.lists(st.lists(st.integers(1, 20), max_size=3), min_size=1, max_size=4),
    st.sampled_from([0, 1e-30, 1, 1e30]),
)
def test_each_value_comes_back_within_one_level(name, shapes, scale):
    update = update_of(shapes, scale)
    found = decode(encode(update, name), name, update)
    assert mismatch(found.arrays, update.arrays) is None
    for key, array in update.weights.items():
        for start in range(0, array.size, BLOCK):
            sent, got = (values.ravel()[start : start + BLOCK] for values in (array, found.weights[key]))
            assert abs(got - sent).max() <= 1.0001 * abs(sent).max() / TOP[name]


@pytest.mark.parametrize("name", TOP)
def test_rounding_is_unbiased(name):
    block = np.linspace(-0.37, 1, BLOCK, dtype=np.float32)
    update = ModelState({"w": np.tile(block, (4000, 1))}, {})
    mean = decode(encode(update, name), name, update).weights["w"].mean(0, np.float64)
    assert abs(mean - block).max() < 0.04 / TOP[name]  # rounding to the nearest would be off by 0.5 of a level


def opened(payload, codec):
    """Or why it is dropped."""
    try:
        return decode(payload, codec, MODEL)
    except RejectedError as error:
        return str(error)


@given(codecs, st.integers(0, 400), st.integers(0, 30), st.binary(max_size=30), st.booleans())
def test_a_changed_payload_is_refused_or_has_the_models_shapes(name, at, cut, filling, inside):
    payload = encode(MODEL, name)
    content = zlib.decompress(payload) if inside else payload
    changed = content[:at] + filling + content[at + cut :]
    found = opened(zlib.compress(changed) if inside else changed, name)
    if len(changed) != len(content):
        assert isinstance(found, str)
    assert isinstance(found, str) or mismatch(found.arrays, MODEL.arrays) is None


def test_running_statistics_travel_deflated_in_the_payloads_record_and_come_back_exact():
    statistics = {"n.running_var": 1 + np.random.default_rng(0).random(4000, np.float32), "mask": np.array(True)}
    model = ModelState(MODEL.weights, MODEL.statistics | statistics)
    sent = sealed(model, "int4")
    assert (sent.statistics, sent.delta[STATISTICS].nbytes < 0.93 * 16000) == ({}, True)
    np.testing.assert_equal(stage("int4").open(sent, model).statistics, model.statistics)


@pytest.mark.parametrize("part", ["deflated", STATISTICS])
def test_a_bomb_is_refused_without_being_unpacked(part):
    sent = sealed(MODEL, "int4")
    bomb = replace(sent, delta=sent.delta | {part: np.frombuffer(zlib.compress(bytes(2**25), 1), np.uint8)})
    tracemalloc.start()
    try:
        with pytest.raises(RejectedError, match="does not unpack to"):
            stage("int4").open(bomb, MODEL)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_not_hidden(value):
    broken = replace(MODEL, weights=MODEL.weights | {"w1": np.float32([1, 2, value, 3, 4])})
    assert opened(encode(broken, "int8"), "int8") == "w1 holds NaN or infinite values"


def test_a_download_narrows_only_what_float16_can_hold():
    model = replace(MODEL, weights=MODEL.weights | {"w1": np.float32([1e5] * 5)})
    sent = narrowed(model, "float16")
    assert [name for name, array in sent.items() if array.dtype == np.float16] == ["w0"]
    np.testing.assert_allclose(widened(sent)["w0"], model.weights["w0"], rtol=1e-3)
    assert mismatch(widened(sent), model.arrays) is None


@pytest.mark.parametrize(("name", "least"), [("int8", 3.5), ("int4", 6)])
def test_a_run_uploads_less_and_learns_alike(train, name, least):
    plain, small = train(), train(f"compression.name={name}", "compression.download=float16")
    assert summary(plain)["upload_bytes"] > least * summary(small)["upload_bytes"]
    assert records(small)[-1]["loss"] == pytest.approx(records(plain)[-1]["loss"], rel=0.15)
