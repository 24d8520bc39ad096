"""Networks as records: the built-in descriptions, their twins, and what is traced of a user's."""

import numpy as np
import pytest
import torch
from helpers import ROOT, make_spec, run_tiny
from signals import lay_out, lively
from torch import nn

import fedspike
from fedspike import plugin
from fedspike.common import plugins
from fedspike.common.data.dataset import Samples
from fedspike.common.scoring.energy import EnergyMeter
from fedspike.common.scoring.metrics import examine
from fedspike.common.snn.layers.records import Conv, Footprint, Linear, MeanOverSpace, Opaque, Sum
from fedspike.common.snn.layers.synapses import Weighted
from fedspike.nn import Network, dense

IMAGE, FRAMES, SERIES = ((2, 7, 9), None), ((3, 2, 6, 7), "events"), ((9, 3), "series")
CASES = [(name, *SERIES) for name in ("conv1d", "recurrent")]
CASES += [(name, *IMAGE) for name in plugins.BUILT_IN["model"] if name not in ("conv1d", "recurrent", "vgg9-ann")]
each_network = pytest.mark.parametrize(("name", "shape", "kind"), [*CASES, ("sew-resnet", *FRAMES)])


@each_network
def test_the_records_have_the_networks_own_sizes(name, shape, kind):
    network, x = lively(name, shape, kind, "reference")
    found = {name: own.spikes.shape[2:] for name, own in fedspike.record(network, x).items()}
    assert found == {layer.name: layer.neurons for layer in network.hidden_records()}
    weights = [own for module in network.modules() if isinstance(module, Weighted) for own in module.parameters()]
    assert Footprint.of(network.layer_records, 1).parameters == sum(own.numel() for own in weights)


@each_network
def test_a_twin_has_the_same_synapses_and_no_spikes(name, shape, kind):
    (twin, x), (spiking, _) = (lively(name, shape, kind, spiking=value) for value in (False, True))
    bills = []
    for network in (twin, spiking):
        with EnergyMeter(network).watching() as meter:
            network(x)
        bills.append(meter.result())
    assert bills[0]["microjoules"] == pytest.approx(bills[1]["ann_microjoules"])
    assert (twin.timesteps, twin.hidden(x).frac().any()) == (shape[0] if kind else 1, True)
    assert all(own.any() for own in torch.autograd.grad(twin.train()(x).square().sum(), list(twin.parameters())))


@pytest.mark.parametrize(("name", "shape", "kind"), [*CASES[:2], ("vgg6-bntt", *FRAMES)])
def test_a_signals_twin_goes_step_by_step(name, shape, kind):
    (network, x), state = lively(name, shape, kind, spiking=False), None
    for frame in x.unbind(1):
        logits, state = fedspike.step(network, frame, state)
    torch.testing.assert_close(logits, network(x), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_twin_learns_signals():
    words = f"data.source={lay_out('series', 'data')}", "model.spiking=false", "model.width=0.1", "federation.rounds=8"
    run = fedspike.run("sensors", *words, inline=True, progress=False)
    assert run.summary["accuracy"] > 0.7
    assert not fedspike.load_model(run.folder).spec.architecture.has_spikes


@pytest.mark.slow
def test_the_example_compares_a_network_with_its_twin(small_npz):
    words = f"data.source={small_npz}", "federation.clients=4", "federation.rounds=1", "model.width=0.03"
    runs = fedspike.sweep(ROOT / "examples/twin.yaml", *words, inline=True, progress=False)
    bills = {labels["network"]: run.summary["energy"] for labels, run in runs}
    assert bills["twin"]["microjoules"] == pytest.approx(bills["spiking"]["ann_microjoules"])
    assert bills["spiking"]["microjoules"] < bills["twin"]["microjoules"]


class Skipping(Network):
    def build(self):
        self.first, self.second = self.conv(2, 4, pool=True), self.conv(4, 4)
        return 4

    def features(self, x):
        x = self.first(x)
        return (dense(self.second(x)) + dense(x)).mean((3, 4))


def test_a_users_features_are_traced_into_records():
    records = Skipping(make_spec(IMAGE[0])).layer_records
    assert [(type(own), own.fed_by, own.gives) for own in records] == [
        (Conv, (1,), (4, 3, 4)),
        (Conv, (1,), (4, 3, 4)),
        (Sum, (1, 2), (4, 3, 4)),
        (MeanOverSpace, (1,), (4,)),
        (Linear, (1,), (4,)),
    ]


@pytest.mark.parametrize(
    ("flattened", "first"),
    [
        (lambda x: x.flatten(2), Conv),
        (lambda x: x.reshape(*x.shape[:2], -1), Conv),
        (lambda x: x.view(x.size(0), x.size(1), 48), Conv),
        (lambda x: x.reshape(x.size(1), x.size(0), -1), Opaque),
    ],
)
def test_each_way_to_flatten_is_traced(flattened, first):
    class Flat(Network):
        def build(self):
            self.only = self.conv(2, 4, pool=True)
            return 48

        def features(self, x):
            return flattened(dense(self.only(x)))

    assert [type(own) for own in Flat(make_spec(IMAGE[0])).layer_records] == [first, Linear]


def test_what_cannot_be_traced_is_one_opaque_layer_whose_own_layers_still_drop_and_stream():
    @plugin.model("mine")
    class Doubled(Skipping):
        def features(self, x):
            return 2 * super().features(x)

    settings = {"dropout": 0.3, "dropout_before": "all", "inference_dropout": True}
    (network, x), state = lively("mine", *IMAGE, **settings), None
    assert [type(own) for own in network.layer_records] == [Opaque, Linear]
    for _ in range(4):
        logits, state = fedspike.step(network, x, state)
    torch.testing.assert_close(logits, network(x))
    assert not torch.equal(
        fedspike.record(network, x)["second"].spikes, fedspike.record(lively("mine", *IMAGE)[0], x)["second"].spikes
    )


def test_no_layer_of_another_library_is_left_out_of_the_energy():
    class Threshold(nn.Module):
        def forward(self, x):
            return (x > 0).float()

    @plugin.model("mine")
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fire, self.linear = nn.Conv2d(2, 3, 3, bias=False), Threshold(), nn.Linear(105, 5)
            self.matrix = nn.Parameter(torch.ones(5, 3))

        def forward(self, images):
            return self.linear(self.fire(self.conv(images)).flatten(1)) @ self.matrix

    network, _ = lively("mine", *IMAGE)
    samples = Samples(np.random.default_rng(0).integers(256, size=(4, 2, 7, 9), dtype=np.uint8), np.arange(4) % 3)
    conv, linear, matrix = examine(network, samples)[1]["energy"]["layers"]
    assert (conv["name"], conv["ops"], conv["multiply_accumulates"]) == ("module.conv", 105 * 18, 105 * 18)
    assert 0.2 < conv["spike_rate"] < 0.8
    assert (linear["accumulates"], linear["multiply_accumulates"]) == (pytest.approx(conv["spike_rate"] * 105 * 5), 0)
    assert (matrix["name"], matrix["counted_by"], matrix["multiply_accumulates"]) == ("module.matrix", "size", 15 * 4)
    assert fedspike.record(network, torch.ones(4, 2, 7, 9))["module.fire"].spikes.shape == (1, 4, 3, 5, 7)


def test_the_name_of_vgg9s_twin_sets_no_key_that_another_name_would_inherit():
    named = fedspike.load_config("quickstart", "model.name=vgg9-ann").model
    assert (named.has_spikes, named.spiking) == (False, True)
    with pytest.raises(fedspike.InputError, match="vgg9-ann is a twin already"):
        run_tiny("none.npz", "model.name=vgg9-ann", "model.spiking=true")
