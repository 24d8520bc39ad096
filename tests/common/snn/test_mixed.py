"""Products of bfloat16 on a processor that has them."""

import numpy as np
import pytest
import torch
from signals import lively
from torch.nn import functional as F

from fedspike.common.snn import mixed
from fedspike.common.snn.fused.direct import Direct
from fedspike.common.snn.fused.inputs import Input, placeholder
from fedspike.common.snn.fused.synapses import currents_of
from fedspike.common.snn.trial import eighths


@pytest.mark.skipif(not mixed.has_tiles(), reason="this processor has no AMX")
@pytest.mark.parametrize("pool", [None, False, True])
@pytest.mark.parametrize(
    ("batch", "steps", "inputs", "outputs", "height", "width"),
    [(3, 1, 3, 20, 5, 7), (7, 3, 40, 48, 8, 8), (5, 2, 16, 16, 32, 32), (300, 1, 16, 33, 1, 1)],
)
def test_the_direct_convolution_is_exact_on_numbers_that_bfloat16_holds(
    pool, batch, steps, inputs, outputs, height, width
):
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
    dx, dw = direct.gradients(F.pad(grad, (0, -outputs % 16)).numpy(), slice(0, batch), True, lambda first, last: None)
    for found, expected in ((currents[..., :outputs], y), (dx[..., :inputs], x.grad), (dw, weight.grad)):
        assert (found == expected.detach().numpy()).all()
    assert moments[:, 0, :outputs] == pytest.approx(y.detach().sum((0, 2, 3)).numpy(), abs=0.01)


@pytest.mark.skipif(not mixed.is_available(), reason="this processor has no bfloat16")
def test_a_mixed_step_differs_a_little_from_a_float32_one():
    found = []
    for halved in (False, True):
        network, x = lively("plif-mnist", (1, 8, 8), None)
        with mixed.precision(x.device, halved):
            loss = F.cross_entropy(network.train()(x), torch.arange(5) % 3)
        found.append(torch.cat([own.flatten() for own in torch.autograd.grad(loss, list(network.parameters()))]))
    assert not torch.equal(*found)
    assert F.cosine_similarity(*found, 0) > 0.8
