"""The model against what FedSNN's own model computes in float64, read through `fedspike import-fedsnn`."""

import json

import numpy as np
import pytest
import torch
from helpers import DATA
from torch.nn import functional as F

import fedspike
from fedspike.common.formats.fedsnn import read_fedsnn
from fedspike.common.formats.model_file import write_model
from fedspike.common.snn.layers.spikes import dense

GOLDEN = json.loads((DATA / "golden_vgg9_bntt.json").read_text())
CHANNELS = [3, 64, 64, 128, 128, 256, 256, 256]


def golden_inputs(seed, steps, batch, classes):
    """A state dict in FedSNN's format. Pixels are -2, 0 or 2, so Poisson coding fires always or never."""
    rng = np.random.RandomState(seed)  # NumPy keeps this stream frozen across versions
    shapes = {f"conv{i + 1}": (CHANNELS[i + 1], CHANNELS[i], 3, 3) for i in range(7)}
    shapes |= {"fc1": (1024, 4096), "fc2": (classes, 1024)}
    state = {}
    for name, shape in shapes.items():
        bound = 2 * np.sqrt(6 / ((shape[0] + shape[1]) * np.prod(shape[2:])))
        state[f"{name}.weight"] = rng.uniform(-bound, bound, shape).astype(np.float32)
    for name, size in zip([f"bntt{i}" for i in range(1, 8)] + ["bntt_fc"], [*CHANNELS[1:], 1024], strict=True):
        for t in range(steps):
            state[f"{name}.{t}.weight"] = rng.uniform(0.8, 1.6, size).astype(np.float32)
            state[f"{name}.{t}.running_mean"] = rng.uniform(-0.2, 0.2, size).astype(np.float32)
            state[f"{name}.{t}.running_var"] = rng.uniform(0.3, 1.0, size).astype(np.float32)
            state[f"{name}.{t}.num_batches_tracked"] = np.array(0)
    images, labels = 2.0 * rng.randint(-1, 2, (batch, 3, 32, 32)), rng.randint(0, classes, batch)
    return {name: torch.tensor(value) for name, value in state.items()}, torch.tensor(images), torch.tensor(labels)


STATE, IMAGES, LABELS = golden_inputs(**GOLDEN["inputs"])


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    torch.save(STATE, folder / "saved_model")
    write_model(folder / "model", read_fedsnn(folder / "saved_model"))
    return folder / "model"


@pytest.mark.parametrize(
    ("engine", "dtype", "error"), [("auto", torch.float32, 1e-5), ("reference", torch.float64, 1e-9)]
)
def test_it_matches_in_both_modes(model_file, engine, dtype, error):
    model = fedspike.load_model(model_file, engine).to(dtype)
    np.testing.assert_allclose(model(IMAGES).detach(), GOLDEN["eval_logits"], atol=error)

    counts = []

    def count(layer, x, spikes):
        if layer.neuron:
            counts.append(dense(spikes).detach().flatten(1).sum(1) * (4 if layer.pool else 1))

    model.watcher = count
    logits = model.train()(IMAGES)
    loss = F.cross_entropy(logits, LABELS)
    loss.backward()
    np.testing.assert_allclose(logits.detach(), GOLDEN["train_logits"], atol=error)
    assert torch.stack(counts, 1).tolist() == GOLDEN["train_spikes_per_step_and_layer"]
    assert loss.item() == pytest.approx(GOLDEN["train_cross_entropy"], rel=error)
    norms = {name: getattr(model, name).weight.grad.norm().item() for name in GOLDEN["weight_gradient_norms"]}
    assert norms == pytest.approx(GOLDEN["weight_gradient_norms"], rel=100 * error)
    assert model.bntt_fc.running_mean[-1].sum().item() == pytest.approx(
        GOLDEN["last_step_fc_running_mean_sum"], rel=error
    )
    assert model.bntt_fc.running_var[-1].sum().item() == pytest.approx(
        GOLDEN["last_step_fc_running_var_sum"], rel=error
    )


@pytest.mark.parametrize("wrap", ["module", "state_dict"])
def test_import_reads_checkpoints_as_people_save_them(cli, model_file, tmp_path, wrap):
    state = {f"module.{name}": value.float() for name, value in STATE.items()}  # FedAvg makes counters floats
    torch.save(state if wrap == "module" else {"epoch": 3, "state_dict": state}, "saved_model")
    status, out, _ = cli("import-fedsnn", "saved_model", "--out", "models/new.safetensors")
    assert (status, "T=3, 10 classes" in out) == (0, True)
    assert (tmp_path / "models/new.safetensors").read_bytes() == model_file.read_bytes()

    status, _, err = cli("import-fedsnn", "saved_model", "--out", "models/new.safetensors")
    assert (status, "exists already" in err) == (2, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bntt3.1.running_var": None}, "bntt3.1.running_var is missing"),
        ({"conv8.weight": torch.zeros(1)}, "conv8.weight"),
        ({"conv3.weight": torch.zeros(128, 32, 3, 3)}, "conv3.weight has shape"),
        ({"fc2.weight": torch.full((10, 1024), torch.nan)}, "fc2.weight holds NaN"),
        ({"bntt1.0.running_var": -torch.ones(64)}, "negative variance"),
    ],
)
def test_import_names_what_is_wrong(cli, tmp_path, change, cause):
    torch.save({name: value for name, value in (STATE | change).items() if value is not None}, "bad")
    status, _, err = cli("import-fedsnn", "bad", "--out", "model")
    assert status == 2
    assert cause in err
    assert not (tmp_path / "model").exists()


def test_import_runs_no_code_from_the_file(cli, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"conv1.weight": Touches()}, "bad")
    status, _, err = cli("import-fedsnn", "bad", "--out", "model")
    assert (status, "state_dict()" in err) == (2, True)
    assert not (tmp_path / "ran").exists()
