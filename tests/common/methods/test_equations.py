"""Each method against its paper's equations, through whole runs of a model with one weight.

The loss of a client whose label is y is (w − a_y)²/2, with a = (1, 3), so its gradient is w − a_y. Each of the two
clients holds one label, and takes two steps a round at a rate of 1/2.
"""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import fedspike
from fedspike import plugin
from fedspike.common.methods.moon import Moon
from fedspike.common.methods.scaffold import Scaffold


class OneWeight(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(1))

    def forward(self, images):
        return self.w.expand(len(images), 2)


@pytest.fixture
def after(tmp_path):
    plugin.model("one")(OneWeight)
    plugin.loss("square")(lambda logits, labels, z: (logits[0, :, 0] - 1 - 2 * labels).square().mean() / 2)
    plugin.partition("by-label")(lambda split: split.labels)
    plugin.sampler("in-turn")(lambda round: [(round.number - 1) % 2])
    images, labels = np.zeros((4, 2, 2), np.uint8), np.array([0, 0, 1, 1])
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    config = {
        "extends": None,
        "data": {"source": "data.npz"},
        "model": {"name": "one"},
        "loss": {"name": "square"},
        "partition": {"scheme": "by-label"},
        "federation": {"clients": 2, "per_round": 1, "sampler": "in-turn"},
        "train": {"epochs": 2, "lr": 0.5, "momentum": 0, "weight_decay": 0, "schedule": "constant"},
    }

    def run(rounds, *overrides):
        """The global weight, the server's state, and each client's."""
        done = fedspike.run(config, f"federation.rounds={rounds}", *overrides, inline=True, progress=False)
        checkpoint = load_file(done.folder / "checkpoint.safetensors")
        clients = [load_file(path)["state.module.w"].item() for path in sorted(done.folder.glob("clients/*"))]
        return checkpoint["module.w"].item(), float(np.sum(checkpoint.get("server.kept.method.module.w", 0))), clients

    return run


def test_fedavg(after):
    """Round 1: 0 → 1/2 → 3/4. Round 2: → 15/8 → 39/16."""
    assert after(2) == (39 / 16, 0, [])


@pytest.mark.parametrize("words", [("method.name=fedprox", "method.mu=0.5"), ("train.proximal=0.5",)])
def test_fedprox(after, words):
    """0 → 1/2, and then the gradient is −1/2 + μ·1/2 = −1/4."""
    assert after(1, *words) == (5 / 8, 0, [])


def test_scaffold(after):
    """Round 1: w = 3/4. By option II c_0 = (0 − 3/4)/(2·1/2), and c = c_0/2 = −3/8.

    Round 2: the correction is −3/8, so 3/4 → 33/16 → 87/32. c_1 = 0 + 3/8 + (3/4 − 87/32) = −51/32, c = −75/64.
    Round 3: the correction is −75/64 + 3/4 = −27/64, so 87/32 → 265/128 → 447/256.
    c_0 = −3/4 + 75/64 + (87/32 − 447/256) = 357/256, and c is still the mean of both.
    """
    assert after(1, "method.name=scaffold") == (3 / 4, -3 / 8, [-3 / 4])
    assert after(2, "method.name=scaffold") == (87 / 32, -75 / 64, [-3 / 4, -51 / 32])
    assert after(3, "method.name=scaffold") == (447 / 256, (357 / 256 - 51 / 32) / 2, [357 / 256, -51 / 32])


def test_scaffold_weighs_its_controls_as_the_updates_are_weighed(after):
    """With 1 and 3 samples, the corrections c − c_k must cancel in that mean."""
    images, labels = np.zeros((4, 2, 2), np.uint8), np.array([0, 1, 1, 1])
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    _, sent, (first, second) = after(3, "method.name=scaffold")
    assert sent == pytest.approx((first + 3 * second) / 4)
    assert first != pytest.approx(second)


def test_scaffold_goes_on_evenly_from_a_checkpoint_without_sizes():
    config = fedspike.load_config("quickstart", "federation.clients=4", "federation.per_round=2")
    round, method = SimpleNamespace(config=config, state={"w": np.float32([1])}), Scaffold(None)
    method.receive(round, plugin.Upload(2, 100, {}, {"w": np.float32([2])}))
    assert method.send(round) == {"w": 1.5}


def test_feddyn_is_refused_with_the_clients_privacy_noise(after):
    with pytest.raises(fedspike.InputError, match="feddyn keeps the clients' state in step with the server's"):
        after(1, "method.name=feddyn", "privacy.epsilon=8", "privacy.noise_by=client")


@pytest.mark.parametrize(
    "end", [lambda delta: delta["module.w"].mul_(2), lambda delta: delta.update({"module.w": 2 * delta["module.w"]})]
)
def test_edits_to_delta_are_sent(after, end):
    plugin.method("twice")(type("Twice", (plugin.Method,), {"end": lambda self, client, delta: end(delta)}))
    assert after(1, "method.name=twice") == (3 / 2, 0, [])


@pytest.mark.parametrize(
    ("end", "cause"),
    [(dict.clear, "but module.w is missing"), (dict.copy, "what `end` returns is not sent")],
)
def test_edits_to_delta_that_cannot_be_sent_are_refused(after, end, cause):
    plugin.method("odd")(type("Odd", (plugin.Method,), {"end": lambda self, client, delta: end(delta)}))
    with pytest.raises(fedspike.InputError, match=cause):
        after(1, "method.name=odd")


def test_feddyn(after):
    """α = 1/2. Round 1: 0 → 1/2 → 5/8, so g_0 = −5/16, h = −5/32, and w = 5/8 + 5/16 = 15/16.

    Round 2: the gradients are −33/16 and −33/64, so Δ = 165/128, g_1 = −165/256, h = −245/512, w = 815/256.
    Round 3: the gradients are 559/256 + 5/16 = 639/256 and a quarter of that, so Δ = −3195/2048.
    """
    words = "method.name=feddyn", "method.alpha=0.5"
    assert after(1, *words) == (15 / 16, -5 / 32, [-5 / 16])
    assert after(2, *words) == (815 / 256, -245 / 512, [-5 / 16, -165 / 256])
    delta = -3195 / 2048
    h = -245 / 512 - delta / 4
    assert after(3, *words) == (815 / 256 + delta - 2 * h, h, [-5 / 16 - delta / 2, -165 / 256])


def test_moon():
    """z = (3, 4) has the cosine 4/5 with the global model's (0, 2), and 3/5 with the previous model's (1, 0)."""

    def frozen(z):
        return SimpleNamespace(hidden=lambda images: torch.tensor([[z["z"]]]))

    client = SimpleNamespace(frozen=frozen, received={"z": [0.0, 2.0]}, state={"z": [1.0, 0.0]})
    batch = SimpleNamespace(images=None, features=torch.tensor([[[6.0, 0.0]], [[0.0, 8.0]]]))
    moon = Moon(Moon.Settings(mu=5, temperature=0.5))
    moon.begin(client)
    assert moon.loss(client, batch).item() == pytest.approx(
        -5 * math.log(math.exp(1.6) / (math.exp(1.6) + math.exp(1.2)))
    )
    batch.features = torch.zeros(1, 1, 2, requires_grad=True)
    assert torch.autograd.grad(moon.loss(client, batch), batch.features)[0].abs().max() < 1000
    client.state = {}
    moon.begin(client)
    assert moon.loss(client, batch) is None


def test_fedbn(tmp_path):
    """Black images are −1 and white ones 1, so n steps at the momentum 0.1 leave the running means ∓(1 − 0.9ⁿ)."""
    layers = torch.nn.BatchNorm2d(1), torch.nn.Flatten(), torch.nn.Linear(4, 2)
    plugin.model("normed")(lambda: torch.nn.Sequential(*map(copy.deepcopy, layers)))
    plugin.partition("by-label")(lambda split: split.labels)
    labels = np.arange(10) % 2
    images = np.broadcast_to(255 * labels[:, None, None], (10, 2, 2)).astype(np.uint8)
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    words = "data.source=data.npz model.name=normed loss.name=ce partition.scheme=by-label method.name=fedbn"
    words += " federation.clients=2 federation.per_round=2 federation.rounds=3 evaluation.settle_samples=0"
    done = fedspike.run("quickstart", *words.split(), inline=True, progress=False)
    kept = [load_file(path) for path in sorted(done.folder.glob("clients/*"))]
    assert [own["local.module.0.running_mean"].item() for own in kept] == pytest.approx([-0.271, 0.271])
    assert all(own["local.module.0.bias"].item() for own in kept)
    shared = load_file(done.folder / "model.safetensors")
    assert [shared[f"module.0.{name}"].item() for name in ("weight", "bias", "running_mean")] == [1, 0, 0]
    assert [line["upload_bytes"] for line in done.metrics] == [2 * 4 * (8 + 2)] * 3
