import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import settings
from rounds import started

from fedspike import RunError, load_config
from fedspike.common.config.schema import AggregationConfig
from fedspike.common.errors import DivergedError
from fedspike.common.events import Note
from fedspike.common.rules.weighted_mean import WeightedMean
from fedspike.common.tensors import ModelState
from fedspike.common.wire.update import Update, unreadable
from fedspike.server.aggregation.optimiser import step
from fedspike.server.fleet.simulated import SimulatedFleet
from fedspike.server.schedule.cohorts import sample_cohort
from fedspike.server.schedule.learning_rate import learning_rate


def statistics(mean, var, count):
    return {
        "n.running_mean": np.float32([mean]),
        "n.running_var": np.float32([var]),
        "n.num_batches_tracked": np.array(count),
    }


MODEL = ModelState({"w": np.float32([1, 2])}, statistics(9, 9, 0))
UPDATES = [
    Update(7, {"w": np.float32([4, 0])}, statistics(0, 1, 1), 10, {}),
    Update(2, {"w": np.float32([0, -8])}, statistics(4, 5, 2), 30, {}),
]


def aggregate(model, velocity, updates, config):
    mean = WeightedMean(SimpleNamespace(weights=model.weights, statistics=model.statistics))
    for update in SimulatedFleet(9, None).in_order(updates, None):
        mean.add(update)
    return step(model, velocity, mean.result(), config)


def test_equation_1_by_hand():
    model, velocity = aggregate(MODEL, {}, UPDATES, AggregationConfig())
    assert (model.weights["w"].tolist(), velocity) == ([1 + 4 / 4, 2 - 8 * 3 / 4], {})
    np.testing.assert_equal(model.statistics, statistics(3, 4, 2))
    assert [array.dtype for array in model.arrays.values()] == [np.float32] * 3 + [np.int64]


def test_server_rate_and_momentum_move_the_weights_alone():
    config = AggregationConfig(lr=2, momentum=0.5)
    model, velocity = aggregate(*aggregate(MODEL, {}, UPDATES, config), UPDATES, config)
    assert velocity["w"].tolist() == [1.5, -9]
    assert model.weights["w"].tolist() == [1 + 2 * (1 + 1.5), 2 + 2 * (-6 - 9)]
    np.testing.assert_equal(model.statistics, statistics(3, 4, 2))


def test_the_order_of_arrival_changes_no_bit():
    updates = [replace(UPDATES[0], client=k, delta={"w": np.float32([x, x])}) for k, x in enumerate([1e20, -1e20, 3])]
    for order in (updates, updates[::-1]):
        assert aggregate(MODEL, {}, order, AggregationConfig())[0].weights["w"].tolist() == [2, 3]


def test_a_variance_that_underflowed_comes_back_positive():
    silent = replace(UPDATES[0], statistics=statistics(0, 0, 1))
    assert aggregate(MODEL, {}, [silent], AggregationConfig())[0].statistics["n.running_var"] > 0


def test_cohorts_are_uniform_and_without_replacement(server):
    def cohort(config, number):
        round = replace(server.state, config=config, history=({},) * (number - 1)).next_round("sampler", MODEL)
        return sample_cohort(replace(round, clients=list(range(20))))

    config = load_config()
    assert cohort(config, 1) != cohort(config, 2) != cohort(load_config("quickstart", "seed=1"), 2)
    cohorts = [cohort(config, number) for number in range(1, 5001)]
    assert {len(set(cohort)) for cohort in cohorts} == {4}
    assert np.bincount(np.ravel(cohorts)).tolist() == pytest.approx([1000] * 20, rel=0.1)


def in_turn(server, cohort, available):
    """The cohorts of as many rounds as `available` has lists of clients."""
    config, state = load_config("quickstart", "federation.sampler=in-turn", f"federation.per_round={cohort}"), {}
    for number, clients in enumerate(available):
        round = replace(server.state, config=config, history=({},) * number).next_round("sampler", MODEL)
        yield sample_cohort(replace(round, clients=list(clients), state=state))


@pytest.mark.parametrize("cohort", [1, 4, 7, 19, 20])
def test_in_turn_nobody_is_ever_two_turns_ahead(server, cohort):
    turns, cohorts = np.zeros(20), list(in_turn(server, cohort, [range(20)] * 60))
    for drawn in cohorts:
        turns[drawn] += 1
        assert (len(drawn), np.ptp(turns) <= 1) == (cohort, True)
    assert cohort == 20 or cohorts[:20] != cohorts[20:40]


def test_a_client_that_comes_back_gets_the_next_turn_and_catches_up_no_others(server):
    cohorts = list(in_turn(server, 2, [range(1, 7)] * 30 + [range(7)] * 11))
    assert np.bincount(np.ravel(cohorts[:30])).tolist() == [0, *[10] * 6]
    assert 0 in cohorts[30]
    assert np.bincount(np.ravel(cohorts[30:])).tolist() == [4, *[3] * 6]


def test_schedules():
    def rates(rounds, *overrides):
        return [learning_rate(load_config("paper-cifar10", *overrides), round) for round in rounds]

    assert rates([1, 40, 41, 60, 61, 81]) == pytest.approx([0.1, 0.1, 0.02, 0.02, 0.004, 0.0008])
    assert rates([1, 51, 100], "train.schedule=cosine") == pytest.approx([0.1, 0.05, 2.467e-5], rel=1e-3)
    assert rates([6, 51], "train.schedule=cosine", "train.earlier_plans=[[10, 10]]") == pytest.approx([0.05, 0.05])
    assert rates([1, 51, 100], "train.schedule=linear") == pytest.approx([0.1, 0.05, 0.001])
    assert rates([6, 51], "train.schedule=linear", "train.earlier_plans=[[10, 10]]") == pytest.approx([0.05, 0.05])
    assert rates([100], "train.schedule=constant") == [0.1]


@pytest.fixture
def server(small_npz, tmp_path):
    events = []
    server, _ = started(load_config("quickstart", *settings(small_npz)), tmp_path / "run", events.append)
    server.events = events
    yield server
    server.folder.close()


def honest(server, client=0, value=0.25):
    model = server.state.model
    delta = {name: np.full_like(weight, value) for name, weight in model.weights.items()}
    return Update(client, delta, model.statistics, 10, {"loss": 1.0, "cross_entropy": 1.0})


def with_tensor(part, name, make):
    def spoil(update):
        arrays = getattr(update, part) | {name: make(getattr(update, part).get(name))}
        return replace(update, **{part: {name: array for name, array in arrays.items() if array is not None}})

    return spoil


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (with_tensor("delta", "fc1.weight", lambda a: a * np.nan), "fc1.weight holds NaN"),
        (with_tensor("delta", "fc1.weight", lambda a: a * np.inf), "fc1.weight holds NaN or infinite"),
        (with_tensor("delta", "fc2.weight", lambda a: a[:1]), "fc2.weight has shape (1, 64), not (10, 64)"),
        (with_tensor("delta", "conv1.weight", lambda a: None), "conv1.weight is missing"),
        (with_tensor("delta", "conv1.weight", lambda a: a.astype(str)), "not float32"),
        (with_tensor("delta", "other", lambda a: np.zeros(1)), "'other' is not a tensor of this model"),
        (with_tensor("statistics", "bntt2.running_mean", lambda a: a * np.nan), "bntt2.running_mean holds NaN"),
        (with_tensor("statistics", "bntt2.running_var", lambda a: -a), "bntt2.running_var is negative"),
        (with_tensor("statistics", "bntt2.num_batches_tracked", lambda a: np.array(0.5)), "not int64"),
        (lambda update: replace(update, samples=0), "weight (sample count) is 0"),
        (lambda update: replace(update, samples=-10), "is -10"),
        (lambda update: replace(update, samples=float("nan")), "is nan"),
        (lambda update: replace(update, metrics={}), "its loss is missing"),
    ],
)
def test_a_bad_update_is_dropped_and_named(server, spoil, reason):
    before = server.state.model.weights
    server.absorb([spoil(honest(server, client=3, value=9)), honest(server, client=1)])
    for name, weight in server.state.model.weights.items():
        assert np.array_equal(weight, before[name] + np.float32(0.25))
    record = server.state.history[-1]
    assert (record["clients"], record["samples"], record["dropped"][0]["client"]) == ([1], 10, 3)
    assert reason in record["dropped"][0]["reason"]
    assert server.events[-1] == Note(f"Round 1: dropped the update of client 3: {record['dropped'][0]['reason']}.")


def test_a_round_without_a_usable_update_stops_the_run_and_changes_nothing(server):
    before = server.state
    with pytest.raises(RunError, match=r"no usable update \(client 0: its weight"):
        server.absorb([replace(honest(server), samples=0)])
    with pytest.raises(DivergedError, match="diverged in round 1"):
        server.absorb([honest(server, value=np.nan)])
    with pytest.raises(RunError, match="no usable update"):  # only the checks can tell a divergence
        server.absorb([unreadable(0, "cannot open NaN.png")])
    assert server.state is before


def test_finite_updates_that_overflow_the_model_are_a_divergence(server):
    server.absorb([honest(server, value=3e38)])
    with pytest.raises(DivergedError, match="diverged in round 2"):
        server.absorb([honest(server, value=3e38)])


def test_one_clients_huge_loss_does_not_stop_the_run(server):
    server.absorb([honest(server), replace(honest(server, 1), metrics={"loss": 1e30, "cross_entropy": 1e30})])
    assert server.state.round == 1


def test_the_largest_shards_train_first(server):
    cohort, _ = server.plan()
    sizes = [int((server.state.owners == client).sum()) for client in cohort]
    assert sizes == sorted(sizes, reverse=True) != sorted(sizes)


def test_updates_that_come_one_by_one_are_not_kept(server):
    seen, alive = [], []

    def updates():
        for client in range(6):
            update = honest(server, client)
            alive.append(sum(reference() is not None for reference in seen))
            seen.append(weakref.ref(update.delta["fc1.weight"]))
            yield update

    server.absorb(updates())
    assert max(alive) <= 1
    assert server.state.history[-1]["clients"] == list(range(6))
