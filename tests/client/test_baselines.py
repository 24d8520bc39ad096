"""The methods that people compare against: FedProx, FedAdam, centralised training, other splits, and dropouts."""

import itertools

import numpy as np
import pytest
import torch
from helpers import model_bytes, records, settings, summary

import fedspike
from fedspike.client.training.trainer import Trainer
from fedspike.common.config.schema import AggregationConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.data.split.partition import assign_owners
from fedspike.common.errors import InputError
from fedspike.common.hardware import Hardware
from fedspike.common.tensors import ModelState
from fedspike.server.aggregation.optimiser import step
from fedspike.server.schedule.cohorts import dropouts
from fedspike.sim.step_bench import prepare_step

LABELS = np.arange(1000) % 10


def config(*overrides):
    return fedspike.load_config("quickstart", *overrides)


def test_fedprox_adds_the_gradient_of_its_term(small_npz):
    plain, batch = prepare_step(config(*settings(small_npz, "train.momentum=0", "train.proximal=0")))
    task, start = plain.task, plain.learner.export()
    task = task.model_copy(update={"train": task.train.model_copy(update={"proximal": 3.0})})
    held = Trainer(task, start, batch, 0, Hardware("cpu"))
    held.step(batch), plain.step(batch)
    moved = plain.learner.export().weights["conv1.weight"] - start.weights["conv1.weight"]
    held.step(batch), plain.step(batch)
    pull = held.learner.export().weights["conv1.weight"] - plain.learner.export().weights["conv1.weight"]
    assert np.abs(moved).max() > 1e-4
    np.testing.assert_allclose(pull, -task.lr * 3 * moved, atol=1e-7)


def test_fedadam_is_adam_without_its_bias_correction():
    rule = AggregationConfig(optimiser="adam", momentum=0.9, adam_step=0.1, adam_beta=0.99, adam_tau=0.001)
    model = ModelState({"w": np.float32([1, 1])}, {"n.running_var": np.float32([1])})
    mean, velocity, m, v, w = (
        ModelState({"w": np.array([0.5, -0.002])}, {"n.running_var": np.array([3.0])}),
        {},
        0,
        1e-6,
        1,
    )
    for _ in range(3):
        model, velocity = step(model, velocity, mean, rule)
        m, v = 0.9 * m + 0.1 * mean.weights["w"], 0.99 * v + 0.01 * mean.weights["w"] ** 2
        w = w + 0.1 * m / (np.sqrt(v) + 0.001)
    np.testing.assert_allclose(model.weights["w"], w, rtol=1e-5)
    assert model.statistics["n.running_var"] == 3


def test_the_servers_nesterov_momentum_is_torchs():
    rule = AggregationConfig(optimiser="nesterov", momentum=0.7, lr=0.5)
    model, velocity, w = ModelState({"w": np.float32([1, 1])}, {}), {}, torch.ones(2)
    theirs = torch.optim.SGD([w], 0.5, 0.7, nesterov=True, maximize=True)
    for w.grad in torch.tensor([[0.5, -2], [1, 0], [-3, 0.25]]):
        model, velocity = step(model, velocity, ModelState({"w": w.grad.numpy().copy()}, {}), rule)
        theirs.step()
        np.testing.assert_allclose(model.weights["w"], w, rtol=1e-5)


def test_fedadam_resumes_to_the_same_weights(cli, small_npz, train, tmp_path):
    options = "aggregation.optimiser=adam", "train.schedule=constant"
    assert cli("run", *settings(small_npz, *options, "federation.rounds=2"), "--inline", "--out", "run").status == 0
    assert cli("resume", "run", "federation.rounds=3", "--inline").status == 0
    assert model_bytes(tmp_path / "run") == model_bytes(train(*options))


def test_centralised_sees_a_cohorts_share_and_ignores_noise_and_the_server(train, monkeypatch):
    seen, original = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch: seen.append(len(batch)) or original(self, batch))
    folder = train("federation.centralised=true")
    assert sum(seen) == 3 * 300 * 3 // 5
    assert [(line["clients"], line["samples"]) for line in records(folder)] == [([0], 300)] * 3
    others = "noise.strength=0", "aggregation.momentum=0"
    assert model_bytes(folder) == model_bytes(train("federation.centralised=true", *others))


@pytest.mark.parametrize(("clients", "each"), [(5, 2), (20, 1), (7, 3), (4, 10)])
def test_each_client_holds_that_many_classes(clients, each):
    settings = "partition.scheme=classes", f"partition.classes_per_client={each}", f"federation.clients={clients}"
    owners = assign_owners(Samples(LABELS, LABELS), config(*settings))
    assert [len(set(LABELS[owners == client])) for client in range(clients)] == [each] * clients
    holders = [len(set(owners[label == LABELS])) for label in range(10)]
    assert max(holders) - min(holders) <= 1


def test_natural_owners_are_the_clients():
    names = np.array(["10", "9", "b", "a"])[np.arange(1000) % 4]
    owned = Samples(LABELS, LABELS, names)
    assert assign_owners(owned, config("partition.scheme=owner", "federation.clients=4"))[:4].tolist() == [1, 0, 3, 2]
    with pytest.raises(InputError, match=r"Set federation.clients=4"):
        assign_owners(owned, config("partition.scheme=owner"))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["partition.scheme=owner"], "no training samples an owner"),
        (["partition.scheme=classes", "federation.clients=4"], "must be from 3 to 10"),
        (["partition.scheme=classes", "partition.classes_per_client=11"], "must be from 1 to 10"),
    ],
)
def test_an_impossible_split_is_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        assign_owners(Samples(LABELS, LABELS), config(*overrides))


def test_that_share_of_clients_drops_out():
    fewer, more = (dropouts(0, share, 1, range(2000)) for share in (0.1, 0.3))
    assert (len(fewer), len(more)) == pytest.approx((200, 600), abs=60)
    assert set(fewer) < set(more)


def test_a_round_in_which_all_drop_out_keeps_the_model(cli, small_npz, tmp_path):
    status, _, err = cli(
        "run", *settings(small_npz, "faults.dropout=0.8", "federation.rounds=6"), "--inline", "--out", "run"
    )
    lines = records(tmp_path / "run")
    assert (status, "no client answered" in err) == (0, True)
    assert {len(line["clients"]) + len(line["dropped"]) for line in lines} == {3}
    pairs = {(line["nll"] == before["nll"], not line["clients"]) for before, line in itertools.pairwise(lines)}
    assert ((True, True) in pairs, (False, False) in pairs, (False, True) in pairs) == (True, True, False)
    assert summary(tmp_path / "run")["dropped_updates"] == sum(len(line["dropped"]) for line in lines)
