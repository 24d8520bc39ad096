import numpy as np
import pytest
import torch
from helpers import make_network, make_spec, summary

from fedspike.common.data.dataset import Samples, normalise
from fedspike.common.scoring.energy import EnergyMeter
from fedspike.common.scoring.metrics import examine
from fedspike.common.snn.layers.spikes import dense
from fedspike.nn import Network


def images(count, shape):
    return Samples(np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8), np.arange(count) % 3)


@pytest.mark.parametrize("value", [1, 0.25])  # the second has passed a pool
def test_fifty_spikes_into_a_100_to_10_layer_cost_500_accumulates(value):
    class Given(Network):
        def build(self):
            self.first = self.linear(64, 1)
            return 100

        def features(self, x):
            self.first(x)
            return spikes

    network, spikes = Given(make_spec(classes=10)).eval(), torch.zeros(4, 1, 100)
    spikes.view(-1)[::8] = value
    with EnergyMeter(network).watching() as meter:
        network(torch.zeros(1, 1, 8, 8))
    _, layer = meter.result()["layers"]
    assert (layer["accumulates"], layer["multiply_accumulates"], layer["ops"]) == (500, 0, 1000)
    assert (layer["microjoules"], layer["ann_microjoules"]) == pytest.approx((50e-6, 3200e-6))


def test_the_papers_layout_as_an_ann():
    network = make_network(shape=(3, 32, 32), classes=10, width=1, name="vgg9-ann").eval()
    energy = examine(network, images(1, (3, 32, 32)))[1]["energy"]
    assert sum(layer["ops"] for layer in energy["layers"]) == 194_717_696
    assert (energy["microjoules"], energy["ann_microjoules"]) == pytest.approx((623.10, 623.10), abs=0.005)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("encoding", ["direct", "poisson"])
def test_each_layer_is_charged_for_the_spikes_that_enter_it(engine, encoding):
    network, samples = make_network(engine, shift=True, encoding=encoding, timesteps=8).eval(), images(6, (1, 8, 8))
    entering = []
    network.watcher = lambda layer, x, out: entering.append(dense(x).abs().mean().item())
    network(normalise(samples.values))
    layers = examine(network, samples)[1]["energy"]["layers"]
    rates = [rate * (4 if index in (2, 4, 7) else 1) for index, rate in enumerate(entering)]
    expected = [layer["ops"] * rate * 8 for layer, rate in zip(layers, rates, strict=True)]
    direct = encoding == "direct"
    assert min(expected) > 0
    assert [layer["accumulates"] for layer in layers] == pytest.approx([0, *expected[1:]] if direct else expected)
    assert [layer["multiply_accumulates"] for layer in layers] == [layers[0]["ops"] * direct] + [0] * 8
    assert [layer["spike_rate"] for layer in layers] == pytest.approx([*entering[1:], None])


def test_a_class_that_the_test_set_lacks_has_no_accuracy():
    scores, details = examine(make_network().eval(), images(6, (1, 8, 8)))
    assert details["class_accuracy"][3] is None
    assert np.mean(details["class_accuracy"][:3]) == pytest.approx(scores["accuracy"])


def test_a_runs_summary_has_its_energy(train):
    energy = summary(train())["energy"]
    assert 0 < energy["microjoules"] < energy["ann_microjoules"]
