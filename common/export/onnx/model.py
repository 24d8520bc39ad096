"""A model as one ONNX file, checked in ONNX Runtime.

A few steps are written out one after the other. More become a Scan over the graph of one step, so that neither the
file nor the time to make it grows with them. Random draws are inputs of what is traced, and `draws.py` computes them.
"""

import functools
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper
from torch import Tensor

from fedspike.common.errors import InputError, RunError
from fedspike.common.export.checking import Trial, made_up
from fedspike.common.export.description import metadata
from fedspike.common.export.onnx.draws import Need, draws
from fedspike.common.export.onnx.graph import Graph
from fedspike.common.export.onnx.tracing import BATCH, IR_VERSION, OPSET, traced
from fedspike.common.formats.model_file import SavedModel
from fedspike.common.snn.layers.records import Opaque
from fedspike.common.snn.models.foreign import Foreign
from fedspike.common.snn.network import Network
from fedspike.common.snn.running import streaming
from fedspike.common.snn.running.passes import Supply
from fedspike.common.snn.spec import ModelSpec

INPUT, LOGITS = "input", "logits"
FEW_STEPS, MOST_STEPS_OF_PASSES, MOST_BYTES = 4, 64, 2**31 - 2**24
TRACED_BATCH = 3


def to_onnx(model: SavedModel, stream: bool) -> bytes:
    spec, network, arch = model.spec, model.network("reference"), model.spec.architecture
    _check_exportable(model, network, stream)
    trial, samples = Trial(model), made_up(spec, TRACED_BATCH, seed=0)
    loops = arch.steps > FEW_STEPS and arch.passes == 1 and not isinstance(network, Foreign)
    steppable = (stream or loops) and _goes_step_by_step(network, trial)
    if stream and not steppable:
        raise InputError(
            f"The model {arch.name} gives other answers step by step than at once, because it runs through time in "
            "code of its own. Export it without --stream."
        )
    if stream:
        graph = _step_graph(network, samples, [], stream)
    else:
        needs = _needs(network, samples)
        unused = model.network("reference")  # another library's neurons remember the shape of their last batch
        graph = (_looped if steppable else _written_out)(unused, samples, needs)
    graph.name = arch.name
    opsets = [helper.make_opsetid("", OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fedspike")
    helper.set_model_props(proto, metadata(spec, stream))
    content: bytes = proto.SerializeToString()
    if problem := _problem_in_runtime(content, trial, stream):
        raise RunError(f"The ONNX graph of {arch.name} fails its check in ONNX Runtime: {problem}. Nothing is written.")
    return content


def _check_exportable(model: SavedModel, network: Network, stream: bool) -> None:
    arch = model.spec.architecture
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > MOST_BYTES:
        raise InputError("This model is over 2 GiB, the limit for one ONNX file. Train it with a lower model.width.")
    if arch.drops_at_inference and arch.dropout_of == "connections":
        raise InputError(
            "DropConnect at inference cannot be exported. "
            "Train with model.dropout_of=spikes, or with model.inference_dropout=false."
        )
    if arch.passes > 1 and arch.passes * arch.steps > MOST_STEPS_OF_PASSES:
        raise InputError(
            f"This model averages {arch.passes} passes (model.passes) of {arch.steps} steps, and the limit for ONNX is "
            f"{MOST_STEPS_OF_PASSES} steps in all. Ask for fewer with --passes."
        )
    if stream:
        streaming.check_steppable(network)
        random = {"Poisson input": "model.encoding=direct"} if arch.is_poisson else {}
        if arch.drops_at_inference:
            random["dropout at inference"] = "model.inference_dropout=false"
        if random:
            raise InputError(
                f"A stream cannot have {' or '.join(random)}. Export without --stream, or train with "
                f"{' '.join(random.values())}."
            )


def _goes_step_by_step(network: Network, trial: Trial) -> bool:
    """Records do, and so may a plug-in's neurons. A user's own loop over time starts at rest in each step, or fails."""
    spec = network.spec
    if not isinstance(network.layer_records[0], Opaque) and not spec.neuron.name:
        return True

    def answer(samples: np.ndarray) -> np.ndarray:
        x, state = torch.from_numpy(samples), None
        for index in range(spec.architecture.steps):
            logits, state = streaming.step(network, x[:, index] if spec.signal else x, state)
        return logits.numpy()

    try:
        return not trial.problem_with(answer)
    except Exception:
        return False


def _written_out(network: Network, samples: Tensor, needs: Sequence[Need]) -> onnx.GraphProto:
    spec = network.spec

    def whole(x: Tensor, *given: Tensor) -> tuple[Tensor, ...]:
        return (network._logits(x, _supply(needs, given)),)

    names = [f"draws_{index}" for index in range(len(needs))]
    blanks = (torch.zeros(len(samples), spec.architecture.steps, *need.shape) for need in needs)
    graph = traced(network, whole, {INPUT: samples, **dict(zip(names, blanks, strict=True))}, [LOGITS])
    before = Graph()
    for value, name in zip(draws(before.named(INPUT), spec, needs), names, strict=True):
        before.call(value, name)
    return helper.make_graph([*before.nodes, *graph.node], "whole", graph.input[:1], graph.output, graph.initializer)


def _looped(network: Network, samples: Tensor, needs: Sequence[Need]) -> onnx.GraphProto:
    """The logits are one more part of the loop's state. The body reads nothing from outside, which OpenVINO refuses."""
    spec, steps = network.spec, network.spec.architecture.steps
    body = _step_graph(network, samples, needs, stream=False)
    (frame, *others), held = body.input, len(body.output) - 1
    state, drawn = [_info("earlier", [len(spec.classes)]), *others[:held]], others[held:]
    graph = Graph()
    x = graph.named(INPUT)
    start = [graph.filled(x, *_layout(value)) for value in state]
    rows = [own.swapped(2 + len(need.shape)) for own, need in zip(draws(x, spec, needs), needs, strict=True)]
    if spec.signal:
        rows.append(x.first(steps, axis=1).swapped(1 + len(spec.image_shape)))
    else:
        rows.append(x.op("Expand", [steps, 1, 1, 1, 1]))
    loop = helper.make_graph(body.node, "step", [*state, *drawn, frame], body.output, body.initializer)
    graph.call(graph.ops("Scan", len(state), *start, *rows, body=loop, num_scan_inputs=len(rows))[0], LOGITS)
    return helper.make_graph(
        graph.nodes, "whole", [_info(INPUT, spec.image_shape)], [_info(LOGITS, [len(spec.classes)])]
    )


def _step_graph(network: Network, samples: Tensor, needs: Sequence[Need], stream: bool) -> onnx.GraphProto:
    """From one step's input, the state and the draws, to the logits and the next state."""

    def step(x: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        held = len(others) - len(needs)
        if stream:
            answer, state = streaming.step(network, x, others)
        else:
            supply = _supply(needs, [given[:, None] for given in others[held:]])
            x = x[:, None] if network.spec.signal else x
            _, (answer,), state = streaming.advance(network, x, others[:held], supply=supply)
        return answer, *(part.clone() for part in state)  # one value may stand in two places

    frame, logits = (INPUT, LOGITS) if stream else ("frame", "latest")
    x = samples[:, 0] if network.spec.signal else samples
    drawn = {f"draws_{index}": torch.zeros(len(x), *need.shape) for index, need in enumerate(needs)}
    state = {f"state_{index}": part for index, part in enumerate(step(x, *drawn.values())[1:])}
    return traced(network, step, {frame: x, **state, **drawn}, [logits, *(f"next_{name}" for name in state)])


@torch.no_grad()
def _needs(network: Network, samples: Tensor) -> list[Need]:
    needs: list[Need] = []

    def note(purpose: str, turn: int, like: Tensor) -> Tensor:
        needs.append(Need(purpose, turn, tuple(like.shape[1:])))
        return like.new_zeros(network.spec.architecture.steps, *like.shape)

    network._logits(samples, note)
    return needs


def _supply(needs: Sequence[Need], given: Sequence[Tensor]) -> Supply:
    """Each of `given` is [B, steps, ...]."""
    table = {need[:2]: own.transpose(0, 1) for need, own in zip(needs, given, strict=True)}
    return lambda purpose, turn, like: table[purpose, turn]


def _info(name: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [BATCH, *shape])


def _layout(value: onnx.ValueInfoProto) -> tuple[list[int], np.dtype]:
    """Its shape without the batch, and its type."""
    tensor = value.type.tensor_type
    return [size.dim_value for size in tensor.shape.dim[1:]], helper.tensor_dtype_to_np_dtype(tensor.elem_type)


def _problem_in_runtime(content: bytes, trial: Trial, stream: bool) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        if stream:
            return trial.problem_with(functools.partial(_streamed, session, trial.model.spec))
        return trial.problem_with(lambda x: session.run(None, {INPUT: x})[0])
    except Exception as error:  # ONNX Runtime's errors share no other base
        return str(error).partition("\n")[0]


def _streamed(session: onnxruntime.InferenceSession, spec: ModelSpec, x: np.ndarray) -> np.ndarray:
    parts = session.get_inputs()[1:]
    state = [np.zeros((len(x), *part.shape[1:]), np.int64 if "int" in part.type else np.float32) for part in parts]
    for index in range(spec.architecture.steps):
        held = {part.name: value for part, value in zip(parts, state, strict=True)}
        logits, *state = session.run(None, {INPUT: x[:, index] if spec.signal else x, **held})
    return logits
