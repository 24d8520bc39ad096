"""The options of the CIFAR recipe: Muon, balanced epochs and the first weights."""

import itertools

import numpy as np
import pytest
import torch
from helpers import make_spec

from fedspike import load_config
from fedspike.client.pipeline import answer
from fedspike.client.training.epochs import balanced_batches, showings
from fedspike.client.training.optimiser import Muon, orthogonalised
from fedspike.client.training.trainer import Trainer
from fedspike.common.config.schema import TrainConfig
from fedspike.common.data.dataset import Samples
from fedspike.common.events import ignore
from fedspike.common.hardware import Hardware
from fedspike.common.snn.engines.cpu.muon import quick_step
from fedspike.common.snn.spec import ModelSpec, architecture_of
from fedspike.server.run.first_model import first_model
from fedspike.server.schedule.tasks import make_task

SKEWED = np.repeat([0, 1, 3], [95, 20, 4])


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def client(*overrides):
    config = load_config({"extends": "fast-cifar10", "model": {"name": "vgg9-bntt", "width": 0.0625}}, *overrides)
    spec = ModelSpec(architecture=architecture_of(config), image_shape=(3, 8, 8), classes=tuple("abcd"))
    shard = Samples(np.random.default_rng(0).integers(256, size=(len(SKEWED), 3, 8, 8), dtype=np.uint8), SKEWED)
    return make_task(config, spec, 1), first_model(config, spec, ignore), shard, 0, Hardware("cpu")


def quickly_orthogonalised(matrix):
    quick_step(weight := torch.zeros_like(matrix), matrix, torch.zeros_like(matrix), 0.5, -1.0)
    return weight


@pytest.mark.parametrize("shape", [(16, 144), (64, 27), (1, 9), (150, 333)])
@pytest.mark.parametrize(("turned", "rounding"), [(orthogonalised, 1e-3), (quickly_orthogonalised, 0.01)])
def test_orthogonalising_evens_the_singular_values_and_keeps_their_vectors(shape, turned, rounding):
    left, _, right = torch.linalg.svd(random(*shape), full_matrices=False)
    found = left.T @ turned(left * torch.logspace(-3, -4.5, min(shape)) @ right) @ right.T
    assert found.diagonal().min() > 0.6
    assert found.diagonal().max() < 1.3
    torch.testing.assert_close(found, found.diagonal().diag(), atol=rounding, rtol=0)
    assert not turned(torch.zeros(shape)).any()


@pytest.mark.parametrize("rank", [1, 5, 32])
def test_iterating_on_the_gram_matrix_changes_only_the_rounding(rank, monkeypatch):
    matrix = random(32, rank) @ random(rank, 288, seed=1)
    found = orthogonalised(matrix)
    monkeypatch.setattr("fedspike.client.training.optimiser.WIDE", 100)
    exact = orthogonalised(matrix.double())
    assert (found - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("shape", [(1, 1), (40, 1), (1, 999), (40, 999)])
def test_the_quick_steps_integers_do_not_overflow(shape, size):
    (matrix := torch.zeros(40, 999))[: shape[0], : shape[1]] = size
    assert 0.6 < torch.linalg.matrix_norm(found := quickly_orthogonalised(matrix), 2) < 1.2
    assert torch.cosine_similarity(found.flatten(), matrix.flatten() / size, 0) > 0.99
    matrix[0, 0] = torch.inf
    assert quickly_orthogonalised(matrix).isnan().any()


def test_muon_in_int8_keeps_the_usual_momentum_and_steps_as_far():
    weights = [random(24, 8, 3, 3) for _ in range(3)]
    config = TrainConfig(momentum=0.5, weight_decay=0.1)
    both = [Muon([own], config, 0.05, [own], name) for own, name in zip(weights, ("float32", "int8"), strict=False)]
    for step, muon in itertools.product(range(4), both):
        muon.step(dict.fromkeys(weights, random(24, 8, 3, 3, seed=step + 2)))
    torch.testing.assert_close(*(muon.momenta[own] for muon, own in zip(both, weights, strict=False)))
    assert 0 < (weights[1] - weights[0]).norm() < 0.25 * (weights[2] - weights[0]).norm()


def test_muon_steps_as_torchs_does():
    their_conv = (conv := random(8, 4, 3, 3)).flatten(1).clone()
    ours = Muon([conv], TrainConfig(momentum=0.5, weight_decay=0.1), 0.05, [conv], "float32")
    theirs = torch.optim.Muon([their_conv], 0.05, weight_decay=0.1, momentum=0.5)
    for step in range(4):
        their_conv.grad = (gradient := random(8, 4, 3, 3, seed=step + 2)).flatten(1).clone()
        ours.step({conv: gradient})
        theirs.step()
    torch.testing.assert_close(conv.flatten(1), their_conv, atol=2e-3, rtol=0)  # theirs is in bfloat16


def test_beside_muon_the_other_weights_take_adams_share_of_the_rate():
    trainer = Trainer(*client("train.lr=0.5", "train.adam_share=0.2"))
    before = trainer.learner.export().weights["fc2.weight"]
    for optimiser in trainer.optimisers:
        optimiser.step({weight: torch.ones_like(weight) for weight in trainer.parameters})
    np.testing.assert_allclose(trainer.learner.export().weights["fc2.weight"], before - 0.1, atol=1e-6)


def test_muon_decays_only_the_hidden_layers_synapses():
    trainer = Trainer(*client("train.lr=0.5", "train.weight_decay=0.2"))
    before = trainer.learner.export().weights
    before = {name: weight.copy() for name, weight in before.items()}
    for optimiser in trainer.optimisers:
        optimiser.step({weight: torch.zeros_like(weight) for weight in trainer.parameters})
    for name, weight in trainer.learner.export().weights.items():
        np.testing.assert_allclose(weight, before[name] * (0.9 if name.startswith(("conv", "fc1")) else 1), rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_balanced_epoch_is_as_long_and_shows_each_sample_its_share(seed):
    shown = showings(SKEWED, 1)
    assert shown[[0, 95, 115]] / shown[0] == pytest.approx([1, 100 / 25, 100 / 9])
    epoch = balanced_batches(shown, 59, np.random.default_rng(seed))
    assert [len(batch) for batch in epoch] == [59, 60]
    assert np.abs(np.bincount(np.concatenate(epoch), minlength=len(SKEWED)) - shown).max() < 1


def test_training_and_the_label_shift_follow_the_balanced_shares(monkeypatch):
    seen, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, batch: seen.extend(batch.labels) or step(self, batch))
    arguments = client("train.balance=1", "train.steps=none", "train.epochs=4")
    assert answer(*arguments).samples == len(SKEWED)
    shares = np.array([95 / 100, 20 / 25, 0, 4 / 9]) / (95 / 100 + 20 / 25 + 4 / 9)
    np.testing.assert_allclose(np.bincount(seen) / len(seen), shares, atol=0.03)
    np.testing.assert_allclose(Trainer(*arguments).logit_shift.exp(), shares + 0.1 / len(SKEWED), rtol=1e-5)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("width", [1 / 64, 0.25])
def test_structured_filters_see_edges_and_hand_spikes_on(channels, width):
    spec = make_spec((channels, 8, 8), width=width, shift=True)
    plain, structured = (
        first_model(load_config("quickstart", f"model.init_filters={kind}"), spec, ignore).weights
        for kind in ("random", "structured")
    )
    first, edges = structured["conv1.weight"], 12 if width == 0.25 else 1
    np.testing.assert_allclose(first[:edges].sum((2, 3)), 0, atol=1e-6)
    if channels == 3:
        np.testing.assert_allclose(first[edges:].sum(1), 0, atol=1e-6)
    np.testing.assert_allclose((first**2).sum((1, 2, 3)), (plain["conv1.weight"] ** 2).sum((1, 2, 3)), rtol=1e-5)
    added = structured["conv4.weight"] - plain["conv4.weight"] / 2
    np.testing.assert_allclose(added[:, :, 1, 1], 0.87 * np.eye(len(added)), atol=1e-6)


def test_batch_norm_starts_where_the_config_says_but_not_in_an_ann():
    weights = client("model.init_scale=0.25", "model.init_shift=0.75")[1].weights
    assert (weights["bntt_fc.weight"] == 0.25).all()
    assert (weights["bntt1.bias"] == 0.75).all()
    weights = client("model.name=vgg9-ann")[1].weights
    assert (weights["bntt_fc.weight"] == 1).all()
    assert not weights["bntt1.bias"].any()
