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
