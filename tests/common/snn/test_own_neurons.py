"""A plug-in's neuron and surrogate, in every network."""

import pytest
import torch
from helpers import ROOT, model_bytes, records, run_tiny
from signals import lively
from torch.testing import assert_close

import fedspike
from fedspike import InputError, plugin
from fedspike.common import plugins
from fedspike.common.scoring.energy import EnergyMeter
from fedspike.nn import Network, Recurrent

EXAMPLE = ROOT / "examples/own_neuron.py"
IMAGE, SERIES = ((1, 8, 8), None), ((9, 3), "series")
NETWORKS = [(name, *IMAGE) for name in ("vgg9-bntt", "allconv-bntt", "sew-resnet", "plif-mnist")]
NETWORKS += [(name, *SERIES) for name in ("conv1d", "recurrent")]
each_network = pytest.mark.parametrize(("name", "shape", "kind"), NETWORKS)


def trained_once(network, x):
    logits = network.train()(x)
    return logits, *torch.autograd.grad(logits.square().sum(), list(network.parameters()))


def assert_streams(network, x):
    state = None
    for step in range(network.timesteps):
        logits, state = fedspike.step(network, x[:, step] if network.spec.signal else x, state)
    assert_close(logits, network(x), atol=1e-4, rtol=1e-4)


@each_network
def test_the_usual_equations_as_plug_ins_give_the_usual_gradients(name, shape, kind):
    @plugin.neuron("mine")
    class Mine(plugin.Neuron):
        def step(self, current, state):
            u = current if state is None else 0.95 * state + current
            spikes = self.spike(u - 1)
            return spikes, u - spikes.detach()

    plugin.surrogate("mine")(lambda distance: 0.3 * (1 - distance.abs()).clamp(min=0))
    usual = {"neuron": {"name": "lif"}, "surrogate": {"name": "triangle"}}
    expected = trained_once(*lively(name, shape, kind, "reference", usual))
    assert all(part.any() for part in expected)
    for own in ("neuron", "surrogate"):
        assert_close(trained_once(*lively(name, shape, kind, "auto", usual | {own: {"name": "mine"}})), expected)


@each_network
def test_its_layers_are_recorded_billed_and_streamed(name, shape, kind):
    plugins.load([EXAMPLE])
    network, x = lively(name, shape, kind, parts={"neuron": {"name": "tired", "rise": 0.5}})
    layers = fedspike.record(network, x)
    assert list(layers) == [layer.name for layer in network.hidden_records()]
    assert all(own.spikes.any() and torch.equal(own.spikes > 0, own.potentials > 1) for own in layers.values())
    with EnergyMeter(network).watching() as meter:
        network(x)
    rates = {layer["name"]: layer["spike_rate"] for layer in meter.result()["layers"][:-1]}
    assert rates == pytest.approx({name: own.spikes.mean().item() for name, own in layers.items()})
    assert_streams(network, x)


@each_network
@pytest.mark.parametrize("neuron", ["lif", "plif", "adaptive"])
def test_a_built_in_neuron_goes_into_any_network_on_either_engine(name, shape, kind, neuron):
    parts = {"neuron": {"name": neuron}}
    fast, plain = (lively(name, shape, kind, engine, parts, threshold=0.5) for engine in ("auto", "reference"))
    assert_streams(*fast)
    for found, expected in zip(trained_once(*fast), trained_once(*plain), strict=True):
        assert 0 <= (found - expected).norm() < 2e-3 * expected.norm()


def test_what_a_neuron_learns_is_trained_and_a_stream_starts_from_its_own_rest():
    @plugin.neuron("charged")
    class Charged(plugin.Neuron):
        def learned(self, channels):
            return {"leak": torch.full((channels,), 0.8)}

        def step(self, current, state):
            u = self.leak * (state or {"v": 0.9})["v"] + current
            spikes = self.spike(u - 1)
            return spikes, {"v": u - spikes}

    @plugin.model("mine")
    class Mine(Network):
        def build(self):
            self.body = torch.nn.Sequential(Recurrent(self, 3, 8), self.linear(8, 6))
            return 6

        def features(self, x):
            return self.body(x)

    network, x = lively("mine", *SERIES, parts={"neuron": {"name": "charged"}})
    assert_streams(network, x)
    assert {"body.0.adaptation.leak", "body.1.neuron.leak"} <= network.state_dict().keys()
    assert all(part.any() for part in trained_once(network, x))


@pytest.mark.slow
def test_the_example_is_set_by_its_keys_and_stored_with_the_model(small_npz):
    words = f"plugins={EXAMPLE}", "neuron.name=tired", "surrogate.name=box", "federation.rounds=1"
    runs = [run_tiny(small_npz, *words, *more) for more in ([], ["neuron.rise=0.6"], ["surrogate.width=2"])]
    assert len({model_bytes(run.folder) for run in runs}) == 3
    assert len(records(runs[1].folder)[0]["spike_rates"]) == len(runs[1].summary["energy"]["layers"]) - 1
    assert fedspike.load_model(runs[1].folder).spec.neuron.rise == 0.6
    plugins.forget_files()
    with pytest.raises(InputError, match=r"neuron\.name is 'tired'.*--plugin"):
        fedspike.load_model(runs[1].folder)


def test_a_model_predicts_without_its_surrogate():
    network, x = lively("vgg6-bntt", *IMAGE, parts={"surrogate": {"name": "absent"}})
    assert_close(network(x), lively("vgg6-bntt", *IMAGE, "reference")[0](x))


@pytest.mark.parametrize(
    ("step", "words", "cause"),
    [
        (lambda self, current, state: (current.sum(), None), [], "must return spikes of the current's shape"),
        (lambda self, current, state: ((current > 1).float(), None), [], "No gradient passes Mine.step"),
        (lambda self, current, state: 1 / 0, [], "with the neuron mine .*ZeroDivisionError"),
        (lambda self, current, state: (current, None), ["model.burst=2"], "cannot burst"),
        (lambda self, current, state: (current, None), ["model.leak=0.5"], "has settings of its own"),
    ],
)
def test_a_neuron_that_cannot_work_is_refused_before_the_run(small_npz, tmp_path, step, words, cause):
    plugin.neuron("mine")(type("Mine", (plugin.Neuron,), {"step": step}))
    with pytest.raises(InputError, match=cause):
        run_tiny(small_npz, "neuron.name=mine", *words, out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("shape", [(1, 5, 5), (1, 4, 7)])  # the first has as many columns as the layer has channels
def test_a_value_for_each_channel_goes_to_that_channel_in_a_convolution(shape):
    floor = torch.tensor(0.0)

    @plugin.neuron("deaf")
    class Deaf(plugin.Neuron):
        def learned(self, channels):
            return {"threshold": 1e9 * (torch.arange(channels) - 0.5), "floor": floor, "gain": 1}

        def step(self, current, state):
            return self.spike(self.gain * current - self.floor - self.threshold), None

    network, x = lively("vgg9-bntt", shape, None, parts={"neuron": {"name": "deaf"}})
    assert fedspike.record(network, x)["conv1"].spikes.mean((0, 1, 3, 4)).tolist() == [1, 0, 0, 0, 0]
    network.neuron1.floor.data += 1
    assert network.neuron2.floor == 0


def test_what_a_neuron_keeps_on_itself_is_refused_where_it_would_be_lost():
    @plugin.neuron("hoarder")
    class Hoarder(plugin.Neuron):
        v = 0

        def step(self, current, state):
            self.v = self.v + current
            return self.spike(self.v - 1), None

    network, x = lively("conv1d", *SERIES, parts={"neuron": {"name": "hoarder"}})
    with pytest.raises(InputError, match=r"must keep self\.v in its state"):
        fedspike.step(network, x[:, 0])
    Hoarder.leak = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(InputError, match="neuron hoarder holds a parameter or module that is never trained"):
        lively("conv1d", *SERIES, parts={"neuron": {"name": "hoarder"}})


@pytest.mark.parametrize("word", ["neuron.name=plif", "model.spiking=false"])
def test_a_network_without_fedspikes_layers_refuses_the_keys_that_replace_their_neurons(small_npz, word):
    with pytest.raises(InputError, match=f"no layer of fedspike's for {word.partition('=')[0]}"):
        run_tiny(small_npz, f"plugins={ROOT / 'examples/with_snntorch.py'}", "model.name=snntorch", word)


def test_graded_outputs_are_billed_as_products():
    plugin.neuron("soft")(type("Soft", (plugin.Neuron,), {"step": lambda self, current, _: (current.sigmoid(), None)}))
    network, x = lively("recurrent", *SERIES, parts={"neuron": {"name": "soft"}})
    with EnergyMeter(network).watching() as meter, torch.no_grad():
        network(x)
    energy = meter.result()
    assert energy["microjoules"] == pytest.approx(energy["ann_microjoules"])


def test_a_surrogate_without_a_finite_gradient_is_refused_before_the_run(small_npz):
    plugin.surrogate("root")(lambda distance: distance.sqrt())
    with pytest.raises(InputError, match="the surrogate root gives gradients that are not finite"):
        run_tiny(small_npz, "surrogate.name=root")
