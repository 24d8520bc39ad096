"""A function of a network, traced into an ONNX graph that takes any batch size."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx
import torch
from torch import Tensor, nn

from fedspike.common.errors import InputError
from fedspike.common.snn.network import Network

OPSET, IR_VERSION = 18, 8
BATCH = "batch"

Function = Callable[..., tuple[Tensor, ...]]


class _Call(nn.Module):
    def __init__(self, network: Network, function: Function) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)


def traced(
    network: Network, function: Function, inputs: Mapping[str, Tensor], outputs: Sequence[str]
) -> onnx.GraphProto:
    """Each input and output has the batch as its first axis."""
    examples = tuple(tensor.contiguous().clone() for tensor in inputs.values())
    batched = (tuple({0: torch.export.Dim.AUTO} for _ in examples),)
    refusal = f"The model {network.spec.architecture.name} cannot be exported to ONNX"
    try:
        with _quiet(), torch.no_grad():
            program = torch.export.export(_Call(network, function), examples, dynamic_shapes=batched, strict=False)
            result = torch.onnx.export(
                program, input_names=list(inputs), output_names=outputs, opset_version=OPSET, dynamo=True, verbose=False
            )
    except Exception as error:  # a user's model may do anything
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{refusal}, because torch cannot trace it ({type(error).__name__}: {reason}).") from None
    assert result is not None
    graph = result.model_proto.graph
    if not any(sizes.upper > sizes.lower for sizes in program.range_constraints.values()):
        raise InputError(f"{refusal}, because it fixes the batch size. In its code, write x.shape[0] for len(x).")
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = BATCH
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
        part.ClearField("doc_string")
    return graph


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own workings, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
