"""Random spiking layers, run on a fast engine in float32 and on the reference in float64."""

import copy
from dataclasses import replace

import torch
from hypothesis import assume
from hypothesis import strategies as st

from fedspike.common.snn.engines.reference import layer as reference
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.norms import BNTT
from fedspike.common.snn.layers.spikes import dense
from fedspike.common.snn.layers.synapses import Conv, Dense

neurons = st.builds(
    Neuron,
    st.sampled_from([0.0, 0.5, 0.95, 1.0]),
    st.booleans(),
    st.sampled_from([0.3, 1.0]),
    st.sampled_from(["triangle", "arctan"]),
)
cases = {
    "steps": st.integers(1, 4),
    "batch": st.integers(1, 5),
    "channels": st.tuples(st.integers(1, 35), st.integers(1, 35)),
    "size": st.none() | st.tuples(st.integers(2, 9), st.integers(2, 9)),
    "flags": st.tuples(*[st.booleans()] * 4),
    "neuron": neurons,
}


def random_layer(synapse, steps, shift, generator):
    norm = BNTT(steps, len(synapse.weight), 0.2 if shift else None)
    with torch.no_grad():
        synapse.weight.normal_(std=synapse.weight[0].numel() ** -0.5, generator=generator)
        norm.weight.uniform_(-1, 3, generator=generator)
        norm.running_mean.normal_(generator=generator)
        norm.running_var.uniform_(0.5, 2, generator=generator)
        if shift:
            norm.bias.normal_(generator=generator)
    return torch.nn.ModuleList([synapse, norm])


def results(spiking_layer, layers, x, neuron, pool, dtype=torch.float32, device="cpu"):
    """Spikes, gradients (the leak's too) and running statistics. Only the first layer pools."""
    layers, x = copy.deepcopy(torch.nn.ModuleList(layers)).to(device, dtype), x.to(device, dtype, copy=True)
    leak = torch.tensor(neuron.leak, dtype=dtype, device=device, requires_grad=True)
    spikes = x.requires_grad_()
    for index, layer in enumerate(layers):
        spikes = spiking_layer(spikes, *layer, replace(neuron, leak=leak), pool and not index)
    spikes = dense(spikes)
    weights = torch.randn(spikes.shape, generator=torch.Generator().manual_seed(1)).to(device)
    gradients = torch.autograd.grad((spikes * weights).sum(), [x, leak, *layers.parameters()])
    return [value.detach().cpu().double() for value in (spikes, *gradients, *layers.buffers())]


def expected(*args):
    return results(reference.spiking_layer, *args, torch.float64)


def assert_alike(ours, exact, tolerance=2e-4):
    for found, value in zip(ours, exact, strict=True):
        assert found.shape == value.shape
        assert (found - value).abs().max() <= tolerance * max(1, value.abs().max())


def check_random_layer(spiking_layer, steps, batch, channels, size, flags, neuron, device="cpu"):
    pool, shift, training, constant_input = flags
    generator = torch.Generator().manual_seed(steps * 1000 + batch * 100 + channels[1])
    layer = random_layer((Conv if size else Dense)(*channels), steps, shift, generator).train(training)
    x = torch.randn(1 if constant_input else steps, batch, channels[0], *(size or ()), generator=generator)
    arguments = [layer], x, neuron, pool and bool(size)
    exact = expected(*arguments)
    for nudge in (1 - 1e-5, 1 + 1e-5):  # leave out a case with a potential so near the threshold that rounding decides
        nudged = copy.deepcopy(layer)
        nudged[1].weight.data *= nudge
        assume(torch.equal(expected([nudged], *arguments[1:])[0], exact[0]))
    ours = results(spiking_layer, *arguments, device=device)
    assert torch.equal(ours[0], exact[0])
    assert_alike(ours, exact)
