import pytest
import torch
from helpers import make_network
from torch.testing import assert_close

import fedspike
from fedspike.common.snn.running import encoders

ENCODINGS = ["poisson", "poisson-unsigned", "direct", "retina"]


def keyed_draws(x, steps, seed):
    return encoders.draws_for(encoders.contents(x), steps, x.shape[1:], seed, "input", 0)


def images(count, shape=(1, 8, 8), seed=0):
    return torch.rand(count, *shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def settled(**spec):
    """A network whose running statistics fit its input, so that it fires in eval mode."""
    network = make_network(**spec)
    with torch.no_grad():
        for seed in range(30):
            network.hidden(images(16, seed=seed), torch.Generator().manual_seed(seed))
    return network.eval()


def test_paper_size():
    network = make_network(shape=(3, 32, 32), classes=10, width=1, timesteps=20)
    assert sum(parameter.numel() for parameter in network.parameters()) == 5_982_400


@pytest.mark.parametrize("name", ["vgg9-bntt", "vgg9-ann", "vgg6-bntt", "allconv-bntt"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 21), (5, 3, 3), (2, 1, 1)])
@pytest.mark.parametrize(("width", "timesteps"), [(0.001, 1), (0.11, 3)])
def test_any_shape_gives_the_same_on_both_engines(name, shape, width, timesteps):
    results = []
    for engine in ("auto", "reference"):
        network = make_network(engine, name=name, shape=shape, width=width, timesteps=timesteps, shift=True).double()
        logits = network.fc2(network.hidden(images(6, shape), torch.Generator().manual_seed(0))).mean(0)
        results.append((logits, torch.autograd.grad(logits.square().sum(), network.parameters()), network.state_dict()))
    assert results[0][0].shape == (6, 4)
    assert_close(*results, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_prediction_repeats_whatever_came_before_or_shares_its_batch(engine, encoding):
    network, batch = settled(engine=engine, encoding=encoding), images(5)
    first = network(batch)
    network(images(3, seed=1))
    assert first.std(0).min() > 0
    assert torch.equal(network(batch), first)
    assert_close(network(batch.flip(0)[:2]), first.flip(0)[:2])
    assert_close(network(batch[3:4]), first[3:4])


@pytest.mark.parametrize("shape", [(3, 5, 4), (1, 1, 1)])
def test_the_retina_strengthens_colours_and_takes_the_surround_away(shape):
    x = images(2, shape)
    vivid = 3 * x - 2 * x.mean(1, keepdim=True)
    surround = torch.nn.AvgPool2d(3, 1)(torch.nn.ReplicationPad2d(1)(vivid))
    assert_close(make_network(shape=shape, encoding="retina")._coded(x, None), (vivid - 0.85 * surround)[None])


def test_eval_draws_follow_the_seed_and_not_the_rounding_of_the_pixels():
    pixels = torch.arange(256.0).view(4, 1, 8, 8)
    one_way, other_way = pixels / 127.5 - 1, (pixels / 255 - 0.5) * (1 / 0.5) + 1e-7
    draws = keyed_draws(one_way, 3, seed=0)
    assert torch.equal(keyed_draws(other_way, 3, seed=0), draws)
    assert not torch.equal(keyed_draws(one_way, 3, seed=1), draws)
    assert not torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[:, 0], draws[:, 1])


@pytest.mark.parametrize(("signed", "rates"), [(True, [-0.5, -0.25, 0, 0.25, 0.5]), (False, [0, 0.25, 0.5, 0.75, 1])])
def test_poisson_rates(signed, rates):
    pixels = torch.tensor([-1, -0.5, 0, 0.5, 1]).view(1, 1, 1, 5)
    spikes = encoders.poisson(pixels, keyed_draws(pixels, 20_000, seed=0), signed)
    assert set(spikes.unique().tolist()) == ({-1, 0, 1} if signed else {0, 1})
    assert spikes.mean(0).flatten().tolist() == pytest.approx(rates, abs=0.015)


def test_the_ann_is_the_same_layout_with_relu_and_batch_norm():
    network, nn = make_network(name="vgg9-ann"), torch.nn
    plain = []
    for number, conv in enumerate(network.hidden_records()[:-1], start=1):
        plain += [getattr(network, f"conv{number}"), nn.BatchNorm2d(conv.outputs, 1e-4), nn.ReLU()]
        plain += [nn.AvgPool2d(2)] * (number in (2, 4, 7))
    plain += [nn.Flatten(), network.fc1, nn.BatchNorm1d(64, 1e-4), nn.ReLU(), network.fc2]
    assert_close(network(images(6)), nn.Sequential(*plain)(images(6)))


@pytest.mark.parametrize("bad", [images(2, (3, 8, 8)), images(1)[0], torch.zeros(2, 1, 8, 8, dtype=torch.uint8)])
def test_wrong_input_is_refused_with_the_right_shape(bad):
    with pytest.raises(fedspike.InputError, match=r"\[B, 1, 8, 8\]"):
        make_network()(bad)
