"""Clients of different widths train, receive and upload only their part."""

import numpy as np
import pytest
from helpers import ROOT, model_bytes, records, run_tiny, settings
from rounds import started
from torch import nn

import fedspike
from fedspike import plugin
from fedspike.common.events import ignore
from fedspike.common.losses.learner import Learner
from fedspike.common.plugins.method import width_of
from fedspike.common.wire.update import Update

HETEROFL = "method.name=heterofl"


@pytest.fixture
def play(small_npz, tmp_path):
    """One round, in which client k adds k + 2 to each weight that it is given, and reports that as each statistic."""

    def play(*words, available=None):
        config = fedspike.load_config("quickstart", *settings(small_npz, HETEROFL, "aggregation.momentum=0", *words))
        server, _ = started(config, tmp_path / "run", ignore, numbered=True)
        before, (cohort, task) = server.state.model, server.plan(available)
        orders = {client: server.schedule.order(client, task, before) for client in cohort}
        server.absorb(answer_of(client, *order) for client, order in orders.items())
        server.folder.close()
        return before, server.state, orders

    return play


def answer_of(client, task, model):
    Learner(task.spec, task.loss).restore(model)  # the part is the network that its task describes
    filled = model.like({name: np.full_like(own, client + 2) for name, own in model.arrays.items()})
    return Update(client, filled.weights, filled.statistics, 10 * (client + 1), {"loss": 1.0, "cross_entropy": 1.0})


def test_each_weight_is_averaged_over_those_who_trained_it(play):
    before, state, orders = play(available=[0, 1, 2])
    assert [orders[client][1].weights["conv7.weight"].shape[:2] for client in range(3)] == [(16, 16), (8, 8), (4, 4)]
    assert (orders[1][1].weights["conv7.weight"] == before.weights["conv7.weight"][:8, :8]).all()
    expected = np.full((16, 16), 2.0)
    expected[:8, :8], expected[:4, :4] = (10 * 2 + 20 * 3) / 30, (10 * 2 + 20 * 3 + 30 * 4) / 60
    assert (state.model.weights["conv7.weight"] - before.weights["conv7.weight"])[..., 0, 0] == pytest.approx(expected)
    assert state.model.statistics["bntt7.running_var"] == pytest.approx(2)
    assert state.history[0]["dropped"] == []


def test_what_nobody_trained_stays(play):
    before, state, _ = play(available=[1, 2])
    changed = state.model.weights["conv7.weight"] != before.weights["conv7.weight"]
    assert (changed[:8, :8].all(), changed.sum()) == (True, 8 * 8 * 9)
    for name, own in before.statistics.items():
        assert state.model.statistics[name] == pytest.approx(own)


@pytest.mark.parametrize(
    "words",
    [
        ["model.name=sew-resnet"],
        ["model.name=plif-mnist", "loss.name=ce"],
        ["loss.layers=all"],
        ["fleet.spread=9", "fleet.fit=timesteps", "model.timesteps=4", "federation.mode=async"],
    ],
)
def test_it_goes_with_other_networks_and_schedules(play, words):
    assert play(*words)[1].history[0]["dropped"] == []


def test_a_narrow_client_takes_less_simulated_time(play):
    words = "fleet.samples_per_second=10", "partition.scheme=iid"
    whole, half = (play(*words, available=[client])[1].history[0]["clock"] for client in (0, 1))
    assert half == pytest.approx(whole / 4)


def test_a_slow_client_that_keeps_up_by_being_narrow_loses_no_work(play):
    words = "method.widths=[1,0.25]", "fleet.spread=4", "fleet.fit=epochs", "fleet.keep_up_with=0.3"
    state = play(*words, available=[1, 3])[1]
    assert state.history[0]["work_shares"] == [1, 1]


@pytest.mark.slow
def test_the_example_learns_and_counts_only_the_bytes_of_each_part(small_npz):
    words = settings(small_npz, "model.width=0.25", "federation.rounds=6", "evaluation.settle_samples=200")
    run = fedspike.run(ROOT / "examples/widths.yaml", *words, inline=True, progress=False)
    config, spec = run.config, fedspike.load_model(run.folder).spec

    def size(client):
        width = {"width": config.model.width * config.method.widths[client % len(config.method.widths)]}
        narrow = spec.model_copy(update={"architecture": spec.architecture.model_copy(update=width)})
        return sum(own.nbytes for own in Learner(narrow, config.loss).export().arrays.values())

    for line in run.metrics:
        assert line["upload_bytes"] == line["download_bytes"] == sum(map(size, line["clients"]))
    assert size(1) < size(0) / 3
    assert run.summary["accuracy"] > 0.25


@pytest.mark.parametrize("codec", ["int8", "top-k"])
def test_a_codec_takes_each_part(train, codec):
    assert not any(line["dropped"] for line in records(train(HETEROFL, f"compression.name={codec}")))


def test_a_methods_own_attribute_called_width_is_no_hook():
    plugin.method("wide")(type("Wide", (plugin.Method,), {"width": 128}))
    assert width_of(fedspike.load_config("quickstart", "method.name=wide").method, 0) == 1


def test_with_whole_clients_alone_it_is_fedavg(train):
    whole = train(HETEROFL, "method.widths=[1]")
    assert (model_bytes(whole), len(records(whole))) == (model_bytes(train()), 3)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("privacy.epsilon=8", "needs whole updates"),
        ("aggregation.rule=median", "needs whole updates"),
        ("method.widths=[0.5,0.25]", "start with 1"),
        ("method.widths=[1,2]", "method.widths"),
        ("model.name=rigid", "Size its layers by its width"),
    ],
)
def test_what_cannot_work_is_refused(small_npz, word, cause):
    plugin.model("rigid")(lambda num_classes: nn.Sequential(nn.Flatten(), nn.Linear(196, num_classes)))
    with pytest.raises(fedspike.InputError, match=cause):
        run_tiny(small_npz, HETEROFL, "loss.name=ce", word)
