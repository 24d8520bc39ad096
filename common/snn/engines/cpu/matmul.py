"""C = A·B and C += Aᵀ·B, one block of C at a time in registers.

A matrix lies in memory as [groups of 16 columns][rows][16], so that the rows of a block are a fixed
distance apart. The matrices are the planes of a Winograd convolution: too small and thin for torch's
product. Memory is far slower than the arithmetic, so every term of a sum also prefetches one line.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from fedspike.common.snn.engines.cpu import simd
from fedspike.common.snn.engines.cpu.compiling import subroutine
from fedspike.common.snn.engines.cpu.simd import AVX512, LANES

ROWS, COLUMNS = 12, 8  # A is read in whole multiples of ROWS rows; or transposed, of COLUMNS columns
DEPTH = 128  # of the sum at a time, so that a block's columns of B stay in the first-level cache
CACHED = 200_000  # floats of A, B and C that surely stay in the second-level cache


def _block(rows: int, vectors: int, transposed: bool) -> Any:
    """A function for one block of C, of `rows` by `vectors`. Each matrix comes as (array, start, group stride)."""

    @intrinsic
    def block(typing: Any, a: Any, b: Any, c: Any, inner: Any, add: Any, ahead: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            number = cgutils.intp_t

            def unpacked(index: int) -> tuple[Any, Any]:
                array, start, stride = cgutils.unpack_tuple(builder, args[index])
                return simd.emit_address(context, builder, signature.args[index][0], array, start), stride

            def at(matrix: tuple[Any, Any], group: Any, *offsets: Any) -> Any:
                address = builder.gep(matrix[0], [builder.mul(matrix[1], group)])
                for offset in offsets:
                    address = builder.gep(address, [offset])
                return address

            a, b, c, ahead = map(unpacked, (0, 1, 2, 5))
            places = {(i, j): at(c, number(j), number(i * LANES)) for i in range(rows) for j in range(vectors)}
            sums = {key: cgutils.alloca_once_value(builder, simd.LLVM_VECTOR(None)) for key in places}

            def term(k: Any, left: Any) -> None:
                simd.emit_prefetch(builder, at(ahead, k))
                right = [
                    simd.emit_load(builder, at(b, number(j), builder.mul(k, number(LANES)))) for j in range(vectors)
                ]
                for i in range(rows):
                    value = builder.load(builder.gep(left, [number(i if transposed else i * LANES)]))
                    value = simd.emit_splat(builder, value)
                    for j in range(vectors):
                        total = simd.emit_call(builder, "fmuladd", value, right[j], builder.load(sums[i, j]))
                        builder.store(total, sums[i, j])

            if transposed:
                with cgutils.for_range(builder, args[3]) as k:
                    term(k.index, builder.gep(a[0], [builder.mul(k.index, number(LANES))]))
            else:
                with cgutils.for_range_slice(builder, number(0), args[3], number(LANES)) as (first, group):
                    left = builder.sub(args[3], first)
                    count = builder.select(builder.icmp_signed("<", left, number(LANES)), left, number(LANES))
                    with cgutils.for_range(builder, count) as k:
                        term(builder.add(first, k.index), at(a, group, k.index))
            with builder.if_then(args[4]):
                for key, total in sums.items():
                    builder.store(builder.fadd(builder.load(total), simd.emit_load(builder, places[key])), total)
            for key, total in sums.items():
                simd.emit_store(builder, places[key], builder.load(total))
            return context.get_dummy_value()

        return types.void(a, b, c, types.intp, types.boolean, ahead), emit

    return block


# Rows of a block that is 4, 2 or 1 vectors wide. AVX-512 has registers for 24 sums, the others for 6.
_FOUR, _TWO, _ONE = 6, 12, 12 if AVX512 else 6
_FOUR_T, _TWO_T, _ONE_T = 4, 8, 8 if AVX512 else 4
_four, _two, _one = _block(_FOUR, 4, False), _block(_TWO, 2, False), _block(_ONE, 1, False)
_four_t, _two_t, _one_t = _block(_FOUR_T, 4, True), _block(_TWO_T, 2, True), _block(_ONE_T, 1, True)


@subroutine
def products(
    a: ndarray,
    b: ndarray,
    c: ndarray,
    rows: int,
    inner: int,
    groups: int,
    transposed: bool,
    soon: tuple[ndarray, int, int],
) -> None:
    """c[p] = a[p]·b[p], or c[p] += a[p]ᵀ·b[p], for every plane p. Arrays are [planes, groups, rows, 16].

    C's rows are rounded up to whole blocks. The extra ones are computed from whatever A holds there.
    `soon` is (array, start, end): what the caller will touch next. It comes into the cache meanwhile.
    """
    a_group, b_group, c_group = a.shape[2] * LANES, b.shape[2] * LANES, c.shape[2] * LANES
    a_plane, b_plane, c_plane = a.shape[1] * a_group, b.shape[1] * b_group, c.shape[1] * c_group
    wide = (4 if groups % 4 == 0 else 2 if groups % 2 == 0 else 1) if AVX512 else 1
    if transposed:
        high = _FOUR_T if wide == 4 else _TWO_T if wide == 2 else _ONE_T
    else:
        high = _FOUR if wide == 4 else _TWO if wide == 2 else _ONE
    turns = 1 if a.size + b.size + c.size <= CACHED else 4  # `soon` takes turns with the three next planes
    terms = max(1, (groups // wide) * -(-rows // high) * inner // turns)
    array, start, end = soon
    turn, step = 0, min(LANES, (end - start) // (terms * len(a)) + 1)
    a_step, b_step, c_step = a_plane // terms + 1, b_plane // terms + 1, c_plane // terms + 1
    for p in range(len(a)):
        done = 0
        for j in range(0, groups, wide):
            for k in range(0, inner, DEPTH):
                depth, add = min(DEPTH, inner - k), transposed or k > 0
                right = b, p * b_plane + j * b_group + k * LANES, b_group
                for i in range(0, rows, high):
                    if turn == 0:
                        ahead = array, min(start, end), step
                        start += step * depth
                    elif turn == 1:
                        ahead = b, (p + 1) * b_plane + done * b_step, b_step
                    elif turn == 2:
                        ahead = a, (p + 1) * a_plane + done * a_step, a_step
                    else:
                        ahead = c, (p + 1) * c_plane + done * c_step, c_step
                        done += depth
                    turn = 0 if turn + 1 == turns else turn + 1
                    out = c, p * c_plane + j * c_group + i * LANES, c_group
                    if transposed:
                        left = a, p * a_plane + i // LANES * a_group + k * LANES + i % LANES, a_group
                        if AVX512 and wide == 4:
                            _four_t(left, right, out, depth, add, ahead)
                        elif AVX512 and wide == 2:
                            _two_t(left, right, out, depth, add, ahead)
                        else:
                            _one_t(left, right, out, depth, add, ahead)
                    else:
                        left = a, p * a_plane + k // LANES * a_group + i * LANES, a_group
                        if AVX512 and wide == 4:
                            _four(left, right, out, depth, add, ahead)
                        elif AVX512 and wide == 2:
                            _two(left, right, out, depth, add, ahead)
                        else:
                            _one(left, right, out, depth, add, ahead)
