"""A vector of float32 for Numba kernels, whose own vectoriser gives up on loops over many arrays.

It supports +, −, a float times a vector, and the functions below. LLVM maps it to the registers that
the processor has. Nothing checks bounds: kernels use it on whole multiples of LANES only.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

# The matrix kernel holds seven vectors at once. These widths fill the registers of AVX-512 (32 of 16
# floats), and of AVX2 (16 of 8) and NEON (32 of 4), without spilling.
_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
LANES = 64 if "+avx512f" in _FEATURES else 16

_LLVM = ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


VECTOR = VectorType()
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    if kind.dtype != types.float32 or kind.layout != "C":
        raise TypeError("vectors need a contiguous float32 array")
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_LLVM(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """array.flat[index : index + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, array, *args), _LLVM.as_pointer()), align=4)

    return VECTOR(array, types.intp), emit


@intrinsic
def repeat(typing: Any, array: Any, index: Any) -> Any:
    """array.flat[index] in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _splat(builder, builder.load(_address(context, builder, array, *args)))

    return VECTOR(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """array.flat[index : index + LANES] = value"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(address, _LLVM.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, VECTOR), emit


@intrinsic
def full(typing: Any, value: Any) -> Any:
    """The number in every lane."""
    return VECTOR(types.float32), lambda context, builder, signature, args: _splat(builder, args[0])


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_LLVM, [_LLVM] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32"), args)

    return VECTOR(VECTOR, VECTOR, VECTOR), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return VECTOR(VECTOR, VECTOR), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    def choose(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (Numba compares the signatures)
        if b == VECTOR:
            return (lambda a, b: apply(a, b)) if a == VECTOR else (lambda a, b: apply(full(a), b))

    overload(operation)(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
