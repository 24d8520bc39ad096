"""The robust rules against Flower's, and the simulated attackers."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.server.strategy import aggregate as flower
from helpers import model_bytes, records, settings, summary
from hypothesis import given
from hypothesis import strategies as st
from rounds import turn

from fedspike.common.config.schema import ROBUST_RULES, AggregationConfig, FaultsConfig
from fedspike.common.rules.robust import RobustRule
from fedspike.common.stages.attacks import Attack
from fedspike.common.tensors import norm
from fedspike.common.wire.update import Update


def updates_of(count, seed=0):
    rng = np.random.default_rng(seed)

    def one(client):
        delta = {"a": rng.standard_normal((40, 30), np.float32), "b": rng.standard_normal(5, np.float32)}
        statistics = {"n.running_mean": rng.random(3, np.float32), "n.running_var": 1 + rng.random(3, np.float32)}
        return Update(client, delta, statistics, 10, {})

    return [one(client) for client in range(count)]


def poisoned(update, attack, strength):
    faults = FaultsConfig(attack=attack, strength=strength)
    return Attack(faults=faults, clients=1, seed=0).seal(update, turn(update.client))


def ruled(updates, rule, **more):
    found = RobustRule(AggregationConfig(rule=rule, **more))
    for update in updates:
        found.add(update)
    return found.result(), found.kept


@given(st.integers(0, 999), st.integers(7, 14))
def test_against_flower(seed, count):
    updates, hostile = updates_of(count, seed), int(0.3 * count)
    theirs = [(list(update.delta.values()), update.samples) for update in updates]
    for rule, expected in {
        "median": flower.aggregate_median(theirs),
        "trimmed-mean": flower.aggregate_trimmed_avg(theirs, 0.3),
        "krum": flower.aggregate_krum(theirs, hostile, 0),
        "multi-krum": flower.aggregate_krum(theirs, hostile, count - hostile),
    }.items():
        for found, value in zip(ruled(updates[::-1], rule)[0].weights.values(), expected, strict=True):
            np.testing.assert_allclose(found, value, atol=1e-6)


def test_the_norm_bound_by_hand():
    updates = [
        Update(i, {"w": np.float32(w)}, {}, n, {}) for i, (w, n) in enumerate([([1, 0], 1), ([0, 2], 2), ([8, 6], 99)])
    ]
    result, kept = ruled(updates, "norm-bound")
    assert kept == pytest.approx([1, 1, 0.2])
    assert result.weights["w"] == pytest.approx(np.array([1 + 2 * 1.6, 2 * 2 + 2 * 1.2]) / 5)
    assert ruled(updates, "norm-bound", bound=1)[1] == pytest.approx([1, 0.5, 0.1])


@pytest.mark.parametrize("rule", ROBUST_RULES)
@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.parametrize("attack", ["sign-flip", "statistics"])
def test_no_rule_is_moved_far_by_a_minority_whatever_it_claims(rule, count, attack):
    updates = updates_of(count)
    for index in range(count // 3):
        hostile = poisoned(updates[index], attack, 1e6)
        updates[index] = replace(hostile, samples=2**40)
    result, kept = ruled(updates, rule)
    assert norm(result.weights) <= max(norm(update.delta) for update in updates[count // 3 :]) * 1.05
    assert 0 <= result.statistics["n.running_mean"].min() <= result.statistics["n.running_mean"].max() <= 1
    assert 1 <= result.statistics["n.running_var"].min() <= result.statistics["n.running_var"].max() <= 2
    assert attack == "statistics" or kept[0] < 0.01


@pytest.mark.parametrize("rule", ROBUST_RULES)
def test_the_statistics_outlast_a_round_that_is_half_hostile(rule):
    updates = updates_of(11)
    found = RobustRule(AggregationConfig(rule=rule), updates.pop().statistics)
    for update in updates:
        found.add(poisoned(update, "statistics", 10) if update.client % 2 else update)
    assert found.result().statistics["n.running_var"].max() <= 2


def test_what_each_attack_sends():
    (update,) = updates_of(1)

    def sent(attack):
        return poisoned(update, attack, 4)

    np.testing.assert_equal(sent("sign-flip").delta["a"], -4 * update.delta["a"])
    np.testing.assert_equal(sent("scaled").delta["a"], 4 * update.delta["a"])
    assert norm(sent("noise").delta) == pytest.approx(4 * norm(update.delta), rel=0.1)
    assert abs(np.corrcoef(sent("noise").delta["a"].ravel(), update.delta["a"].ravel())[0, 1]) < 0.1
    mean, variance = update.statistics.values()
    np.testing.assert_allclose(list(sent("statistics").statistics.values()), [mean + 4 * variance**0.5, 16 * variance])


def test_the_share_of_attackers():
    few, many = (Attack(faults=FaultsConfig(attackers=share), clients=50, seed=0).attackers for share in (0.001, 0.2))
    assert (len(few), len(many), few < many) == (1, 10, True)


ALL = ("federation.per_round=5", "partition.scheme=iid", "train.epochs=2", "model.name=plif-mnist")
ALL += ("train.optimiser=adam", "train.lr=0.02", "model.init_gain=3")


@pytest.mark.slow
def test_a_rule_saves_a_run_that_the_mean_loses(train):
    attack = (*ALL, "faults.attack=sign-flip", "faults.attackers=0.2")
    lost, saved = train(*attack), train(*attack, "aggregation.rule=multi-krum")
    assert summary(lost)["accuracy"] < 0.2 < 0.35 < summary(saved)["accuracy"]
    for line in records(saved):
        assert [client for client, kept in zip(line["clients"], line["kept"], strict=True) if not kept] == line[
            "attackers"
        ]


def test_a_round_too_small_for_its_rule_changes_nothing(train):
    words = "aggregation.rule=median", "faults.dropout=0.5", "federation.rounds=1"
    small, none = train(*words), train(*words, "faults.dropout=0.999")
    assert records(small)[0]["kept"] in ([0], [0, 0])
    assert (model_bytes(small) == model_bytes(none)) is True


def test_flipped_labels_teach_the_opposite(train):
    assert summary(train(*ALL, "faults.attack=label-flip", "faults.attackers=1"))["accuracy"] < 0.08


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["aggregation.rule=krum", "federation.per_round=2"], "needs 3 updates a round"),
        (["aggregation.rule=median", "network.quorum=2"], "network.quorum is 2"),
        (["aggregation.rule=median", "privacy.epsilon=8"], "privacy.noise_by=client"),
        (["network.quorum=2", "privacy.epsilon=8"], "would reveal how many"),
        (["federation.centralised=true", "privacy.epsilon=8"], "has no clients"),
        (["federation.centralised=true", "compression.name=int8"], "has no clients"),
        (["faults.attack=signflip"], "'sign-flip'"),
        (["privacy.epsilon=0"], "privacy.epsilon"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, small_npz, tmp_path, words, cause):
    status, _, err = cli("run", *settings(small_npz, *words), "--inline", "--out", "run")
    assert (status, cause in err, (tmp_path / "run").exists()) == (2, True, False), err
