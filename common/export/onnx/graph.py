"""ONNX nodes written as expressions, for the parts of a graph that are not traced."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass
class Graph:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)  # shared with inner graphs, for unique names
    _constants: dict[object, "Value"] = field(default_factory=dict)

    def named(self, name: str | None = None) -> "Value":
        return Value(self, name or f"~{next(self.numbers)}")

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        """An input that is no `Value` becomes a constant: uint64 if it is a plain number, and int64 if a list."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list["Value"]:
        names, results = [self.constant(value).name for value in inputs], [self.named() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, [value.name for value in results], **attributes))
        return results

    def constant(self, value: Any) -> "Value":
        if isinstance(value, Value):
            return value
        array = np.asarray(value, np.uint64 if isinstance(value, int) else np.int64 if type(value) is list else None)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = self.op("Constant", value=numpy_helper.from_array(array))
        return self._constants[key]

    def call(self, value: "Value", name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def filled(self, like: "Value", shape: Sequence[int], dtype: Any) -> "Value":
        """Zeros, [B, *shape], where B is the first axis of `like`."""
        sizes = self.op("Concat", self.op("Shape", like, end=1), list(shape), axis=0)
        return self.op("Expand", np.zeros((), dtype), sizes)

    def scan(self, body: Callable[..., Sequence["Value"]], state: Sequence[Any], rows: Sequence[Any]) -> list["Value"]:
        """`body` maps the state and one row of each of `rows` to the next state. Returns the last."""
        inner = Graph(numbers=self.numbers)
        inputs = [inner.named() for _ in (*state, *rows)]
        outputs = body(*inputs)
        taken, given = ([helper.make_empty_tensor_value_info(value.name) for value in own] for own in (inputs, outputs))
        graph = helper.make_graph(inner.nodes, self.named().name, taken, given)
        return self.ops("Scan", len(state), *state, *rows, body=graph, num_scan_inputs=len(rows))


def _operator(kind: str, **attributes: Any) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.op(kind, other, **attributes)


@dataclass(frozen=True)
class Value:
    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, dtype: Any) -> "Value":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shaped(self, *shape: int) -> "Value":
        """A 0 keeps that axis."""
        return self.op("Reshape", list(shape))

    def take(self, index: Any, axis: int = 0) -> "Value":
        return self.op("Gather", index if isinstance(index, Value) else np.asarray(index, np.int64), axis=axis)

    def first(self, count: int, axis: int) -> "Value":
        return self.op("Slice", [0], [count], [axis])

    def swapped(self, rank: int) -> "Value":
        """With its first two axes exchanged."""
        return self.op("Transpose", perm=[1, 0, *range(2, rank)])

    __add__, __sub__, __mul__, __truediv__ = _operator("Add"), _operator("Sub"), _operator("Mul"), _operator("Div")
    __and__, __or__, __xor__ = _operator("BitwiseAnd"), _operator("BitwiseOr"), _operator("BitwiseXor")
    __lshift__, __rshift__ = _operator("BitShift", direction="LEFT"), _operator("BitShift", direction="RIGHT")
