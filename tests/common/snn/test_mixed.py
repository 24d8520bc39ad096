"""Products of bfloat16 on a processor that has them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from signals import lively
from torch.nn import functional as F

from fedspike.common.snn.engines.cpu import amx, gradient
from fedspike.common.snn.engines.cpu.buffers import as_array, as_tensor
from fedspike.common.snn.engines.cpu.direct import Direct
from fedspike.common.snn.engines.cpu.inputs import Input, placeholder
from fedspike.common.snn.engines.cpu.synapses import currents_of
from fedspike.common.snn.engines.first_use import eighths


@pytest.mark.skipif(not amx.has_tiles(), reason="this processor has no AMX")
@pytest.mark.parametrize("pool", [None, False, True])
@pytest.mark.parametrize(
    ("batch", "steps", "inputs", "outputs", "height", "width"),
    [(3, 1, 3, 20, 5, 7), (7, 3, 40, 48, 8, 8), (5, 2, 16, 16, 32, 32), (300, 1, 16, 33, 1, 1)],
)
def test_the_direct_convolution_rounds_only_its_results(pool, batch, steps, inputs, outputs, height, width):
    draws, groups = torch.Generator().manual_seed(0), -(-inputs // 16)
    if pool is None:
        given = Input.of_tensor(eighths(draws, "cpu", steps, batch, inputs, height, width))
    else:
        bits = np.random.default_rng(0).integers(2**16, size=(batch, steps, height << pool, width << pool, groups))
        given = Input.of_spikes(
            bits.astype(np.uint16), pool, inputs, placeholder((batch, steps, height, width, 16 * groups))
        )
    x = torch.tensor(given.numbers()[..., :inputs], requires_grad=True)
    weight = eighths(draws, "cpu", outputs, inputs, 3, 3).requires_grad_()
    y = F.conv2d(x.flatten(0, 1).permute(0, 3, 1, 2), weight, padding=1).permute(0, 2, 3, 1).unflatten(0, x.shape[:2])
    y.backward(grad := eighths(draws, "cpu", *y.shape))
    direct = Direct(given, weight, True)
    currents, moments = currents_of(direct, with_moments=True)
    halved = as_array(F.pad(grad, (0, -outputs % 16)).bfloat16())
    dx, dw = direct.gradients(halved, slice(0, batch), True, lambda first, last: None)
    assert (dw == weight.grad.numpy()).all()
    currents = as_tensor(currents)[..., :outputs]
    for found, exact in ((currents, y), (as_tensor(dx)[..., :inputs], x.grad)):
        assert torch.equal(found, (exact * (1 + 2**-20)).bfloat16())  # a tie rounds away from zero
    for row in range(2):
        expected = currents.double().pow(row + 1).sum((0, 2, 3)).numpy()
        assert moments[:, row, :outputs] == pytest.approx(expected, rel=1e-5, abs=0.01)


@pytest.mark.parametrize("large", [0, gradient.LARGE_BYTES])
@pytest.mark.parametrize(
    ("name", "steps", "burst"), [("plif-mnist", 3, 1), ("sew-resnet", 2, 1), ("vgg9-bntt", 1, 1), ("vgg6-bntt", 1, 2)]
)
def test_a_mixed_step_differs_a_little_from_a_float32_one(name, steps, burst, large, monkeypatch):
    monkeypatch.setattr(gradient, "LARGE_BYTES", large)
    found = []
    for halved in (False, True):
        network, x = lively(name, (1, 16, 16), None, timesteps=steps, burst=burst)
        weights = [network.modules_of(layer).synapse.weight for layer in network.hidden_records()]
        for weight in weights:
            weight.data.sign_()  # bfloat16 then holds the currents, and no spike flips
        network.mixed_precision = halved
        loss = F.cross_entropy(network.train()(x.sign()), torch.arange(5) % 3)
        found.append(torch.autograd.grad(loss, weights))
    for exact, rounded in zip(*found, strict=True):
        assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(
    ("target", "used"), [("", False), ("+avx2,-amx-bf16,-amx-tile", False), ("+amx-bf16,+amx-tile", True)]
)
def test_the_matrix_units_are_used_only_where_the_compiler_targets_them(monkeypatch, target, used):
    monkeypatch.setattr(amx.ctypes, "CDLL", lambda name: SimpleNamespace(syscall=lambda *given: 0))
    monkeypatch.setattr("fedspike.common.snn.engines.cpu.simd.FEATURES", target)
    assert amx.has_tiles.__wrapped__() == used
