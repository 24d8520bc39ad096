"""A model as a NIR graph: a chain of synapses with their norms folded in, LIF neurons and sum pools.

NIR's neuron lives in continuous time: τ·dv/dt = −v + r·I. In steps of DT, with τ = DT/(1 − leak) and r = 1, its v
is 1 − leak times ours, and so is its threshold. Norse knows no other r, and no average pool, whose ¼ is therefore
folded into the next weights. The graph gives each step's logits, whose mean is the model's.
"""

import functools
import io
from typing import Any

import nir
import numpy as np
import torch

from fedspike.common.errors import InputError, RunError
from fedspike.common.export.checking import Trial
from fedspike.common.export.description import metadata
from fedspike.common.export.nir.simulation import DT, simulated
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.snn.layers.norms import EPS
from fedspike.common.snn.layers.records import Conv, Layer, Linear, layers_in
from fedspike.common.snn.network import Network
from fedspike.common.snn.spec import ModelSpec


def to_nir(model: SavedModel) -> bytes:
    spec, network = model.spec, model.network("reference")
    records = network.layer_records
    chain = all(isinstance(own, Conv | Linear) and own.fed_by == (1,) and own.pool != "max" for own in records)
    _check_expressible(spec, chain and not layers_in(records)[-1].neuron)
    graph = nir.NIRGraph.from_list(*_nodes(network, layers_in(records[:-1])))
    graph.metadata = metadata(spec, stream=True) | {"dt": DT}
    nir.write(file := io.BytesIO(), graph)
    if problem := Trial(model).problem_with(functools.partial(simulated, nir.read(file), spec)):
        raise RunError(f"The NIR graph of {spec.architecture.name} fails its check: {problem}. Nothing is written.")
    return file.getvalue()


def _check_expressible(spec: ModelSpec, chain: bool) -> None:
    arch = spec.architecture
    obstacles = [
        (not chain, f"the layers of {arch.name}", "model.name=vgg9-bntt"),
        (not arch.has_spikes, "no spikes", "model.spiking=true"),
        (spec.neuron.name not in (None, "lif"), f"the neuron {spec.neuron.name}", "neuron.name=lif"),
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


def _nodes(network: Network, layers: list[Layer]) -> list[Any]:
    spec, neuron = network.spec, network.neuron
    shape = spec.image_shape[bool(spec.signal) :]  # of one step's values
    nodes, share, rate = [nir.Input(np.array(shape))], 1.0, 1 - neuron.leak_value
    for layer in layers:
        weight, bias = _folded(network.modules_of(layer))
        weight, share = share * weight, 0.25 if layer.pool else 1.0
        if isinstance(layer, Conv) and len(shape) == 3:
            sizes = {"stride": (layer.stride,) * 2, "padding": ((layer.kernel - 1) // 2,) * 2, "dilation": (1, 1)}
            nodes.append(nir.Conv2d(shape[1:], weight, bias=bias, groups=1, **sizes))
        else:
            if isinstance(layer, Conv):  # a row of channels is one pixel, which only the kernel's middle sees
                weight = weight[:, :, layer.kernel // 2, layer.kernel // 2]
            if layer is layers[0] and spec.signal and spec.signal.mean:
                weight = weight / np.array(spec.signal.std, np.float32)
                bias = bias - weight @ np.array(spec.signal.mean, np.float32)
            nodes += [*_flattened(shape), nir.Affine(weight, bias)]
        shape = tuple(map(int, nodes[-1].output_type["output"]))
        full = functools.partial(np.full, shape, dtype=np.float32)
        nodes.append(nir.LIF(tau=full(DT / rate), r=full(1), v_leak=full(0), v_threshold=full(rate * neuron.threshold)))
        if layer.pool:
            nodes.append(nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])))
            shape = layer.gives
    shift = np.array(spec.label_shift or [0] * len(spec.classes), np.float32)
    readout = nir.Affine(share * network.fc2.weight.numpy(force=True) / spec.temperature, shift / spec.temperature)
    return [*nodes, *_flattened(shape), readout]


def _flattened(shape: tuple[int, ...]) -> list[Any]:
    """NIR counts axes without the batch, and snnTorch with it. Counted from the end, they are the same."""
    return [nir.Flatten(np.array(shape), start_dim=-len(shape))] if len(shape) > 1 else []


@torch.no_grad()
def _folded(modules: Any) -> tuple[np.ndarray, np.ndarray]:
    norm, weight = modules.norm, modules.synapse.weight
    scale = norm.weight[0] / (norm.running_var[0] + EPS).sqrt()
    bias = (0 if norm.bias is None else norm.bias[0]) - scale * norm.running_mean[0]
    return (weight * scale.view(-1, *[1] * (weight.dim() - 1))).numpy(), bias.numpy()
