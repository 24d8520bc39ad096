"""These run only where there is a GPU."""

import pytest
import torch
from helpers import make_network, model_bytes, settings, summary

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("encoding", ["direct", "poisson"])
def test_a_gpu_predicts_what_the_cpu_does(encoding):
    network = make_network(encoding=encoding, shift=True).double().eval()
    images = torch.rand(6, 1, 8, 8, generator=torch.Generator().manual_seed(0)) * 8 - 4
    expected = network(images)
    assert expected.any()
    torch.testing.assert_close(network.cuda()(images.cuda()).cpu(), expected)


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_a_run_on_the_gpu_learns_and_repeats(cli, small_npz, tmp_path, precision):
    words = settings(small_npz, "runtime.device=auto", "federation.rounds=8", "train.epochs=3", "model.width=0.125")
    for out in ("one", "two"):
        status, _, err = cli("run", *words, f"runtime.precision={precision}", "--inline", "--out", out)
        assert (status, "Device: cuda, engine: triton" in err) == (0, True), err
    assert model_bytes(tmp_path / "one") == model_bytes(tmp_path / "two")
    assert summary(tmp_path / "one")["accuracy"] > 0.4


@pytest.mark.parametrize(
    "words",
    [
        ["model.encoding=poisson", "train.optimiser=sgd", "loss.name=sdfil", "runtime.precision=mixed"],
        ["train.optimiser=muon", "train.lr=0.02", "loss.label_shift=true", "loss.prior=log-normal"],
        ["train.optimiser=adam", "train.lr=0.002", "model.dropout=0.2", "loss.label_noise=0.01"],
        ["model.name=vgg9-ann", "loss.name=ce"],
        ["model.name=vgg6-bntt"],
    ],
)
def test_replayed_steps_give_the_bits_of_ordinary_ones(cli, small_npz, tmp_path, monkeypatch, words):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    words = settings(small_npz, "runtime.device=auto", "train.epochs=3", "train.batch_size=7", *words)
    status, _, err = cli("run", *words, "--inline", "--out", "replayed")
    assert (status, bool(replays)) == (0, True), err
    monkeypatch.setattr("fedspike.client.training.trainer.is_replayable", lambda task: False)
    replays.clear()
    assert (cli("run", *words, "--inline", "--out", "ordinary")[0], replays) == (0, [])
    assert model_bytes(tmp_path / "replayed") == model_bytes(tmp_path / "ordinary")
