import math

import pytest
import torch
from helpers import make_spec
from safetensors.numpy import load_file
from torch.distributions import LogNormal, Normal, kl_divergence
from torch.nn import functional as F
from torch.testing import assert_close

from fedspike import load_model
from fedspike.common.config.schema import LossConfig
from fedspike.common.losses.bottleneck import Bottleneck
from fedspike.common.losses.learner import Learner, label_share_shift, soft_labels
from fedspike.common.snn.engines.reference import layer as reference


def seeded():
    return torch.Generator().manual_seed(0)


def head_and_spikes(**config):
    head = Bottleneck(6, LossConfig(**config)).double()
    head.a.data, head.b.data = torch.linspace(-2, 2, 6).double(), torch.linspace(1, -3, 6).double()
    spikes = (torch.rand(4, 5, 6, generator=seeded()) < 0.3).double()
    rate = spikes.mean(0)
    assert 0 < (rate == 0).sum() < rate.numel()
    return head, spikes, rate, (head.a * rate + head.b).detach()


def test_the_head_starts_at_zero_and_minus_one():
    head = Bottleneck(2, LossConfig())
    assert (head.a.tolist(), head.b.tolist()) == ([0, 0], [-1, -1])


def test_gaussian():
    head, spikes, rate, h = head_and_spikes(prior="gaussian")
    eta, sigma = torch.randn(5, 6, generator=seeded()).double(), F.softplus(h) + 0.001
    z, kl = head(spikes, eta)
    assert_close(kl, kl_divergence(Normal(rate, sigma), Normal(0.0, 1.0)))
    assert_close(z - spikes, (sigma * eta).expand(4, 5, 6))


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.4, 0.6)])
def test_log_normal(mean, std):
    head, spikes, rate, h = head_and_spikes(prior="log-normal", prior_mean=mean, prior_std=std)
    eta, alpha = torch.randn(5, 6, generator=seeded()).double(), 0.001 + 0.7 * h.sigmoid()
    z, kl = head(spikes, eta)
    expected = kl_divergence(LogNormal(0 * alpha, alpha), LogNormal(mean + 0 * alpha, std))
    assert_close(kl, expected * (rate > 0))
    assert_close(z, spikes * (alpha * eta).exp())


def test_log_uniform_by_numerical_integral():
    """The prior 1/z is improper, so the KL is defined up to a constant: ours is 0 at the largest α."""

    def integral(alpha):
        z = torch.logspace(-4, 4, 40_001, dtype=torch.float64)
        log_q = LogNormal(0.0, torch.tensor(alpha).double()).log_prob(z)
        return torch.trapezoid(log_q.exp() * (log_q + z.log()), z).item()

    head, spikes, rate, h = head_and_spikes(prior="log-uniform")
    expected = (0.001 + 0.7 * h.sigmoid()).apply_(integral) - integral(0.701)
    assert_close(head(spikes, torch.zeros(5, 6))[1], expected * (rate > 0), atol=1e-5, rtol=0)


def learner_and_batch(**config):
    learner = Learner(make_spec(encoding="direct"), LossConfig(**config))
    learner.network.initialise(2, seeded())
    return learner, torch.randn(6, 1, 8, 8, generator=seeded()), torch.tensor([0, 1, 2, 3, 0, 0])


def test_sdfil_is_ce_on_noisy_spikes_plus_beta_kl_summed_over_features():
    learner, images, labels = learner_and_batch(name="sdfil", beta=0.5)
    spikes, sigma = learner.network.hidden(images), math.log1p(math.exp(-1)) + 0.001
    z = spikes + sigma * torch.randn(6, 64, generator=seeded())
    cross_entropy = F.cross_entropy(learner.network.fc2(z).mean(0), labels)
    kl = kl_divergence(Normal(spikes.mean(0), sigma), Normal(0.0, 1.0)).sum() / 6
    assert_close(learner(images, labels, seeded())[:3], (cross_entropy + 0.5 * kl, cross_entropy, kl))


def test_plain_ce_has_no_head():
    learner, images, labels = learner_and_batch(name="ce")
    assert_close(learner(images, labels, seeded()).total, F.cross_entropy(learner.network(images), labels))
    assert learner.export().arrays.keys() == learner.network.state_dict().keys()


def test_per_step_loss_with_the_label_share_shift():
    learner, images, labels = learner_and_batch(name="ce", per_step=True)
    shift = label_share_shift(labels, 4)
    assert_close(shift, (torch.tensor([3.1, 1.1, 1.1, 1.1]) / 6).log())
    steps = [F.cross_entropy(logits + shift, labels) for logits in learner.network.fc2(learner.network.hidden(images))]
    assert_close(learner(images, labels, seeded(), shift).total, sum(steps) / 3)


def test_label_noise_makes_the_zeros_small_and_positive():
    targets = soft_labels(torch.zeros(5000, dtype=torch.int64), 3, 0.01, seeded())
    assert_close(targets.sum(1), torch.ones(5000))
    assert (targets > 0).all()
    assert (targets[:, 1:] / targets[:, :1]).mean().item() == pytest.approx(0.01 * math.sqrt(2 / math.pi), rel=0.03)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_on_all_layers_each_hands_on_its_sample_and_adds_its_kl(engine):
    learner = Learner(make_spec(encoding="direct"), LossConfig(layers="all"), engine)
    network, (_, images, labels) = learner.network, learner_and_batch()
    network.initialise(2, seeded())
    loss = learner(images, labels, seeded())

    x, draws, kl, sigma = images[None], seeded(), 0, math.log1p(math.exp(-1)) + 0.001
    layers = [(f"conv{n}", f"bntt{n}", n in (2, 4, 7)) for n in range(1, 8)] + [("fc1", "bntt_fc", False)]
    for synapse, norm, pool in layers:
        spikes = reference.spiking_layer(x, getattr(network, synapse), getattr(network, norm), network.neuron, pool)
        each = kl_divergence(Normal(spikes.mean(0), sigma), Normal(0.0, 1.0))
        kl += each.view(*each.shape[:2], -1).mean(2).sum(1).mean()  # pixels are averaged, and channels summed
        x = spikes + sigma * torch.randn(spikes.shape[1:], generator=draws)
    expected = F.cross_entropy(network.fc2(x.mean(0)), labels) + 0.003 * kl
    assert_close((loss.kl, loss.total), (kl, expected))
    wrt = [network.conv1.weight, network.bntt4.weight]
    assert_close(torch.autograd.grad(loss.total, wrt), torch.autograd.grad(expected, wrt), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("model", ["vgg9-bntt", "plif-mnist"])
def test_every_layers_bottleneck_is_federated_and_none_is_deployed(train, model):
    folder = train(f"model.name={model}", "loss.layers=all", "train.weight_decay=0", "noise.strength=0")
    offsets = [array for name, array in load_file(folder / "model.safetensors").items() if name.endswith(".b")]
    assert [(array != -1).all() for array in offsets] == [True] * (8 if model == "vgg9-bntt" else 3)
    assert not any("bottleneck" in name for name in load_model(folder).state_dict())
