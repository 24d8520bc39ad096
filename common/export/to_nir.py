"""A model as a NIR graph: a chain of synapses with their norms folded in, LIF neurons and sum pools.

NIR's neuron lives in continuous time: τ·dv/dt = −v + r·I. In steps of DT, with τ = DT/(1 − leak) and r = 1, its v
is 1 − leak times ours, and so is its threshold. Norse knows no other r, and no average pool, whose ¼ is therefore
folded into the next weights. The graph gives each step's logits, whose mean is the model's.
"""

import functools
import io
from typing import Any, NamedTuple

import nir
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fedspike.common import plugins
from fedspike.common.errors import InputError, RunError
from fedspike.common.export.checking import Trial, made_up
from fedspike.common.export.description import metadata
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.snn import encoders
from fedspike.common.snn.layers import BNTT, EPS, Conv, Dense, Spikes, dense
from fedspike.common.snn.network import Network
from fedspike.common.snn.spec import ModelSpec

DT = 1e-4  # seconds. snnTorch's importer takes this for granted
CHAIN = "vgg9-bntt"


class Layer(NamedTuple):
    synapse: Conv | Dense
    norm: BNTT
    pool: bool
    x: Spikes
    out: Spikes


def to_nir(model: SavedModel) -> bytes:
    spec, network = model.spec, model.network("reference")
    layers = _chain(network)
    _check_expressible(spec, bool(layers))
    graph = nir.NIRGraph.from_list(*_nodes(network, layers))
    graph.metadata = metadata(spec, stream=True) | {"dt": DT}
    nir.write(file := io.BytesIO(), graph)
    if problem := Trial(model).problem_with(functools.partial(_simulated, nir.read(file), spec)):
        raise RunError(f"The NIR graph of {spec.architecture.name} fails its check: {problem}. Nothing is written.")
    return file.getvalue()


def _check_expressible(spec: ModelSpec, chain: bool) -> None:
    arch = spec.architecture
    obstacles = [
        (not chain, f"the layers of {arch.name}", f"model.name={CHAIN}"),
        (arch.norm != "shared", "a batch norm for each step", "model.norm=shared"),
        (arch.reset != "zero", "a reset by subtraction", "model.reset=zero"),
        (arch.leak == 1, "a time constant without end", "model.leak=0.95"),
        (arch.burst > 1, "bursts", "model.burst=1"),
        (arch.encoding != "direct", "Poisson input" if arch.is_poisson else "retina input", "model.encoding=direct"),
        (arch.drops_at_inference, "dropout at inference", "model.inference_dropout=false"),
        (arch.passes > 1, "several passes", "model.passes=1"),
        (
            arch.prediction not in (None, "mean-logits"),
            f"the prediction {arch.prediction}",
            "model.prediction=mean-logits",
        ),
    ]
    if found := [obstacle for obstacle in obstacles if obstacle[0]]:
        things = ", ".join(thing for _, thing, _ in (found if chain else found[:1]))  # other layers ignore some keys
        raise InputError(
            f"NIR cannot express this model, which has {things}. Train one with "
            f"{' '.join(setting for *_, setting in found)}, or start from the neuromorphic preset."
        )


@torch.no_grad()
def _chain(network: Network) -> list[Layer]:
    """Its layers in order, or none unless each takes just what the one before it gives."""
    name, compute = network.spec.architecture.name, network._compute
    if name != CHAIN and not plugins.is_own("model", name):
        return []
    layers: list[Layer] = []

    def note(x: Spikes, synapse: Any, norm: BNTT, pool: bool) -> Spikes:
        layers.append(Layer(synapse, norm, pool, x, out := compute(x, synapse, norm, pool)))
        return out

    network._compute = note  # type: ignore[method-assign]
    samples = made_up(network.spec, 2, seed=0)
    last = network.hidden(samples)
    if not layers:
        return []
    coded = network._encode(encoders.standardised(samples, network.spec.signal), None)
    given, taken = [coded, *(dense(layer.out) for layer in layers)], [*(dense(layer.x) for layer in layers), last]
    linked = all(torch.equal(one.flatten(2), other.flatten(2)) for one, other in zip(given, taken, strict=True))
    return layers if linked and all(type(layer.synapse) in (Conv, Dense) for layer in layers) else []


def _nodes(network: Network, layers: list[Layer]) -> list[Any]:
    spec, arch = network.spec, network.spec.architecture
    shape = spec.image_shape[bool(spec.signal) :]  # of one step's values
    nodes, share = [nir.Input(np.array(shape))], 1.0
    for layer in layers:
        synapse, (weight, bias) = layer.synapse, _folded(layer)
        weight, share = share * weight, 0.25 if layer.pool else 1.0
        if isinstance(synapse, Conv) and len(shape) == 3:
            sizes = {"stride": synapse.stride, "padding": synapse.padding, "dilation": synapse.dilation, "groups": 1}
            nodes.append(nir.Conv2d(shape[1:], weight, bias=bias, **sizes))
        else:
            if isinstance(synapse, Conv):  # a row of channels is one pixel, which only the kernel's middle sees
                weight = weight[:, :, synapse.kernel_size[0] // 2, synapse.kernel_size[1] // 2]
            if layer is layers[0] and spec.signal and spec.signal.mean:
                weight = weight / np.array(spec.signal.std, np.float32)
                bias = bias - weight @ np.array(spec.signal.mean, np.float32)
            nodes += [*_flattened(shape), nir.Affine(weight, bias)]
        shape = tuple(map(int, nodes[-1].output_type["output"]))
        full = functools.partial(np.full, shape, dtype=np.float32)
        rate = 1 - arch.leak
        nodes.append(nir.LIF(tau=full(DT / rate), r=full(1), v_leak=full(0), v_threshold=full(rate * arch.threshold)))
        if layer.pool:
            nodes.append(nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])))
            shape = shape[0], shape[1] // 2, shape[2] // 2
    shift = np.array(spec.label_shift or [0] * len(spec.classes), np.float32)
    readout = nir.Affine(share * network.fc2.weight.numpy(force=True) / spec.temperature, shift / spec.temperature)
    return [*nodes, *_flattened(shape), readout]


def _flattened(shape: tuple[int, ...]) -> list[Any]:
    """NIR counts axes without the batch, and snnTorch with it. Counted from the end, they are the same."""
    return [nir.Flatten(np.array(shape), start_dim=-len(shape))] if len(shape) > 1 else []


@torch.no_grad()
def _folded(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    norm, weight = layer.norm, layer.synapse.weight
    scale = norm.weight[0] / (norm.running_var[0] + EPS).sqrt()
    bias = (0 if norm.bias is None else norm.bias[0]) - scale * norm.running_mean[0]
    return (weight * scale.view(-1, *[1] * (weight.dim() - 1))).numpy(), bias.numpy()


def _simulated(graph: Any, spec: ModelSpec, samples: np.ndarray) -> np.ndarray:
    """By NIR's own equations, from nothing but the graph."""
    x, steps, following = torch.from_numpy(samples), spec.architecture.steps, dict(graph.edges)
    x = x.transpose(0, 1)[:steps] if spec.signal else x.expand(steps, *x.shape)
    name = "input"
    while (name := following[name]) != "output":
        node = graph.nodes[name]
        x = _fired(node, x) if isinstance(node, nir.LIF) else torch.stack([_mapped(node, step) for step in x])
    return x.mean(0).numpy()


def _fired(node: Any, currents: Tensor) -> Tensor:
    rate, r, threshold = map(torch.from_numpy, (DT / node.tau, node.r, node.v_threshold))
    v, spikes = torch.zeros(()), []
    for current in currents:
        v = v + rate * (r * current - v)
        spikes.append(v > threshold)
        v = v * ~spikes[-1]
    return torch.stack(spikes).float()


def _mapped(node: Any, x: Tensor) -> Tensor:
    if isinstance(node, nir.Flatten):
        return x.flatten(int(node.start_dim))
    if isinstance(node, nir.SumPool2d):
        return F.avg_pool2d(x, tuple(node.kernel_size), divisor_override=1)
    weight, bias = torch.from_numpy(node.weight), torch.from_numpy(node.bias)
    if isinstance(node, nir.Affine):
        return F.linear(x, weight, bias)
    return F.conv2d(x, weight, bias, tuple(node.stride), tuple(node.padding))
