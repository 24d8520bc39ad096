"""Intel's matrix units for Numba kernels. A tile is 16 rows of 64 bytes, and one instruction does

    C[i, j] += Σ_k A[i, k].low·B[k, j].low + A[i, k].high·B[k, j].high

where C is float32, and a word of A or B holds two bfloat16. Indices and strides count an array's own items.
"""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from fedspike.common.snn.engines.cpu import simd
from fedspike.common.snn.engines.cpu.compiling import helper
from fedspike.common.snn.engines.cpu.simd import LANES, LLVM_WORDS, VECTOR

TILE = LANES * LANES
SHAPES = np.array([1] + [0] * 15 + [64, 0] * 8 + [0] * 16 + [16] * 8 + [0] * 8, np.uint8)  # eight whole tiles

ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA = 158, 0x1023, 18  # from Linux's asm/prctl.h and its notes on XSTATE

_BYTE, _INT64 = ir.IntType(8), ir.IntType(64)


@functools.cache
def has_tiles() -> bool:
    """Whether Numba compiles for the matrix units. Linux lets a process use them once it has asked."""
    if sys.platform != "linux" or not {"+amx-tile", "+amx-bf16"} <= set(simd.FEATURES.split(",")):
        return False
    return ctypes.CDLL(None).syscall(*map(ctypes.c_long, (ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA))) == 0


def _emit(builder: Any, name: str, *args: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}"), args)


def _on_registers(name: str, *tiles: int) -> Any:
    @intrinsic
    def instruction(typing: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            _emit(builder, name, *map(_BYTE, tiles))
            return context.get_dummy_value()

        return types.void(), emit

    return instruction


def _on_memory(name: str, tile: int | None = None) -> Any:
    @intrinsic
    def instruction(typing: Any, array: Any, index: Any, stride: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = builder.bitcast(simd.emit_address(context, builder, array, *args[:2]), cgutils.voidptr_t)
            row_bytes = builder.mul(args[2], _INT64(array.dtype.bitwidth // 8))
            _emit(builder, name, *([address] if tile is None else [_BYTE(tile), address, row_bytes]))
            return context.get_dummy_value()

        return types.void(array, types.intp, types.intp), emit

    return instruction


configure, release = _on_memory("ldtilecfg"), _on_registers("tilerelease")
# Tiles 0 to 3 are a block of 2×2 of C, 4 and 5 its rows of A, and 6 and 7 its columns of B.
_c00, _c01, _c10, _c11, _a0, _a1, _b0, _b1 = (_on_memory("tileloadd64", tile) for tile in range(8))
_out00, _out01, _out10, _out11 = (_on_memory("tilestored64", tile) for tile in range(4))
_zero00, _zero01, _zero10, _zero11 = (_on_registers("tilezero", tile) for tile in range(4))
_add00, _add01, _add10, _add11 = (_on_registers("tdpbf16ps", tile, 4 + tile // 2, 6 + tile % 2) for tile in range(4))


@helper
def begin_block(c: ndarray, at: int, stride: int, add: bool) -> None:
    """Start a block of 32×32 sums from c, or from zero."""
    if add:
        _c00(c, at, stride)
        _c01(c, at + LANES, stride)
        _c10(c, at + LANES * stride, stride)
        _c11(c, at + LANES * stride + LANES, stride)
    else:
        _zero00()
        _zero01()
        _zero10()
        _zero11()


@helper
def add_term(a: tuple, b: tuple, tall: bool, wide: bool) -> None:
    """Each side is (array, its first tile, its second tile, the stride of their rows)."""
    _a0(a[0], a[1], a[3])
    _b0(b[0], b[1], b[3])
    _add00()
    if wide:
        _b1(b[0], b[2], b[3])
        _add01()
    if tall:
        _a1(a[0], a[2], a[3])
        _add10()
        if wide:
            _add11()


@helper
def end_block(c: ndarray, at: int, stride: int, wide: bool) -> None:
    _out00(c, at, stride)
    _out10(c, at + LANES * stride, stride)
    if wide:
        _out01(c, at + LANES, stride)
        _out11(c, at + LANES * stride + LANES, stride)


@intrinsic
def paired(typing: Any, low: Any, high: Any) -> Any:
    """Two vectors as one, with a bfloat16 of each in every word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lower, upper = (simd.emit_rounded(builder, vector) for vector in args)
        return builder.bitcast(builder.or_(lower, simd.emit_raised(builder, upper)), simd.LLVM_VECTOR)

    return VECTOR(VECTOR, VECTOR), emit


@intrinsic
def transpose(typing: Any, source: Any, start: Any, stride: Any, target: Any, to: Any) -> Any:
    """16 rows of 16 words, by four perfect shuffles. The result is contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = simd.emit_address(context, builder, source, *args[:2])
        rows = [simd.emit_load(builder, builder.gep(first, [builder.mul(args[2], _INT64(i))])) for i in range(LANES)]
        zips = [LLVM_WORDS([half + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for half in (0, 8)]
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[i], rows[i + 8], order) for i in range(8) for order in zips]
        first = simd.emit_address(context, builder, target, *args[3:])
        for i, row in enumerate(rows):
            simd.emit_store(builder, builder.gep(first, [_INT64(i * LANES)]), row)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp), emit
