"""The fused engine against the reference."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from fedspike.common.snn import reference
from fedspike.common.snn.engines import choose_engine
from fedspike.common.snn.fused import convolution, layer, winograd
from fedspike.common.snn.fused.simd import LANES
from fedspike.common.snn.layers import BNTT, EPS, Conv, Dense
from fedspike.common.snn.neuron import Neuron, lif_step

neurons = st.builds(Neuron, st.sampled_from([0.0, 0.5, 0.95, 1.0]), st.booleans(), st.sampled_from([0.3, 1.0]))


def random_layer(synapse, steps, shift, generator, dtype):
    norm = BNTT(steps, len(synapse.weight), 0.2 if shift else None)
    with torch.no_grad():
        synapse.weight.normal_(generator=generator)
        norm.weight.uniform_(-1, 3, generator=generator)
        norm.running_mean.normal_(generator=generator)
        norm.running_var.uniform_(0.5, 2, generator=generator)
        if shift:
            norm.bias.normal_(generator=generator)
    return torch.nn.ModuleList([synapse, norm]).to(dtype)


def on_both(modules, x, neuron, pool, generator):
    """Each engine's spikes, gradients and running statistics."""
    results, weights = [], None
    for engine in (layer, reference):
        own, own_x = copy.deepcopy(modules), x.clone().requires_grad_()
        spikes = engine.spiking_layer(own_x, *own, neuron, pool)
        weights = torch.randn(spikes.shape, generator=generator, dtype=x.dtype) if weights is None else weights
        gradients = torch.autograd.grad((spikes * weights).sum(), [own_x, *own.parameters()])
        results.append((spikes.detach(), gradients, list(own.buffers())))
    return results


@settings(max_examples=150)
@given(
    steps=st.integers(1, 5),
    batch=st.integers(1, 5),
    channels=st.tuples(st.integers(1, 5), st.integers(1, 19)),
    size=st.none() | st.tuples(st.integers(2, 9), st.integers(2, 9)),
    flags=st.tuples(*[st.booleans()] * 4),
    neuron=neurons,
    threads=st.integers(1, 3),
)
@example(1, 2, (1, 7), (5, 3), (True, False, True, False), Neuron(0.95, False, 0.3), 1)
def test_fused_layer_equals_the_reference(steps, batch, channels, size, flags, neuron, threads):
    pool, shift, training, constant_input = flags
    torch.set_num_threads(threads)
    generator = torch.Generator().manual_seed(steps * 1000 + batch * 100 + channels[1])
    modules = random_layer((Conv if size else Dense)(*channels), steps, shift, generator, torch.float64).train(training)
    x = torch.randn(1 if constant_input else steps, batch, channels[0], *(size or ()), generator=generator).double()
    fast, slow = on_both(modules, x, neuron, pool and bool(size), generator)
    assert torch.equal(fast[0], slow[0])
    assert_close(fast[1:], slow[1:], rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("channels", [(5, 7), (64, 64)])
def test_in_float32_rounding_flips_few_spikes(channels):
    generator = torch.Generator().manual_seed(0)
    modules = random_layer(Conv(*channels), 6, False, generator, torch.float32)
    x = (torch.rand(6, 8, channels[0], 16, 16, generator=generator) < 0.3).float()
    fast, slow = on_both(modules, x, Neuron(0.95, False, 0.3), False, generator)
    assert 0.05 < slow[0].mean() < 0.6
    assert (fast[0] != slow[0]).float().mean() < 2e-5
    for ours, theirs in zip(fast[1], slow[1], strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()
    assert_close(fast[2], slow[2], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("engine", [layer, reference])
def test_a_potential_of_exactly_one_does_not_fire(engine):
    synapse, norm = Dense(1, 2).double(), BNTT(1, 2, 1.0).double().eval()
    norm.running_var.fill_(1 - EPS)
    norm.bias.data[0, 1] += 1e-12
    spikes = engine.spiking_layer(torch.zeros(1, 1, 1).double(), synapse, norm, Neuron(0.95, False, 0.3), False)
    assert spikes.flatten().tolist() == [0, 1]


@pytest.mark.parametrize(("to_zero", "after"), [(False, [0.6, 0.5]), (True, [0.6, 0.0])])
def test_neuron_by_hand(to_zero, after):
    current = torch.tensor([0.1, 1.0], requires_grad=True)
    spikes, v = lif_step(current, torch.ones(2), Neuron(0.5, to_zero, 0.3))
    assert spikes.tolist() == [0, 1]
    assert v.tolist() == pytest.approx(after)
    assert torch.autograd.grad(spikes.sum(), current)[0].tolist() == pytest.approx([0.3 * 0.6, 0.3 * 0.5])


def exact_gradients(x, weight, grad):
    x, weight = x.double().requires_grad_(), weight.double().requires_grad_()
    y = F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).permute(0, 2, 3, 1)
    return y, *torch.autograd.grad(y, [x, weight], grad.double())


def random_convolution(images, size, inputs, outputs):
    generator = torch.Generator().manual_seed(images)
    shapes = (images, *size, inputs), (outputs, inputs, 3, 3), (images, *size, outputs)
    return [torch.randn(shape, generator=generator) for shape in shapes]


@given(
    images=st.integers(1, 24),
    size=st.tuples(st.integers(1, 13), st.integers(1, 13)),
    vectors=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    threads=st.integers(1, 3),
)
def test_winograd_gradients(images, size, vectors, threads):
    torch.set_num_threads(threads)
    tensors = random_convolution(images, size, vectors[0] * LANES, vectors[1] * LANES)
    for ours, exact in zip(winograd.gradients(*tensors), exact_gradients(*tensors)[1:], strict=True):
        assert (ours - exact).abs().max() < 1e-4 * exact.abs().max()


def test_winograd_serves_paper_size_and_no_odd_channel_count():
    assert winograd.covers(torch.empty(640, 8, 8, 256), torch.empty(256, 256, 3, 3))
    assert not winograd.covers(torch.empty(640, 8, 8, 65), torch.empty(64, 65, 3, 3))
    assert not winograd.covers(torch.empty(640, 8, 8, 64), torch.empty(65, 64, 3, 3))


@pytest.mark.full
def test_kernels_without_avx512(tmp_path):
    """Compiled for the plainest processor of this architecture, which also gives the narrower vector."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = (
        f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r}); import conftest, test_engines as t\n"
        "assert t.LANES == 16\n"
        "t.test_winograd_gradients(); t.test_in_float32_rounding_flips_few_spikes((64, 64))"
    )
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_convolution_in_pieces(monkeypatch):
    monkeypatch.setattr(convolution, "PIECE_VALUES", 3 * 5 * 4 * 7)
    x, weight, grad = random_convolution(10, (5, 4), 3, 7)
    expected = exact_gradients(x, weight, grad)
    y = convolution.convolve(x.requires_grad_(), weight.requires_grad_())
    assert_close((y, *torch.autograd.grad(y, [x, weight], grad)), expected, check_dtype=False, atol=1e-4, rtol=1e-5)


def test_a_gpu_gets_the_reference_and_is_told_why():
    engine = choose_engine("auto", "cuda")
    assert (engine.name, "CPU" in engine.why) == ("reference", True)
