"""SIMD arithmetic on short rows of float32 matrices, sixteen elements per instruction.

The compiler's auto-vectorizer spends more time in the prologue and epilogue of such a short loop than in its body.
These functions check no bounds: the matrices must be C-contiguous and share one width, a multiple of `VECTOR_WIDTH`.
numba's cache does not detect edits to this file: after one, delete `__pycache__` beside it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from factorline.arrays import FloatArray

VECTOR_WIDTH = 16
TILE_SIZE = 8
"""This many accumulators saturate the CPU's multipliers, and still fit in its registers."""
_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
_MATRIX = types.Array(types.float32, 2, "C")
_FASTMATH_FLAGS = ("contract",)


def allocate_matrix(rows: int, columns: int) -> FloatArray:
    """Return zeros, padded to a multiple of `VECTOR_WIDTH` columns and aligned so that no vector spans cache lines."""
    width = max(1, -(-columns // VECTOR_WIDTH)) * VECTOR_WIDTH
    memory = np.zeros(rows * width + VECTOR_WIDTH, dtype=np.float32)
    start = -memory.ctypes.data // 4 % VECTOR_WIDTH
    return memory[start : start + rows * width].reshape(rows, width)


def _emit_width(context: Any, builder: Any, array: Any) -> Any:
    return builder.extract_value(context.make_array(_MATRIX)(context, builder, array).shape, 1)


@contextmanager
def _emit_row_loop(context: Any, builder: Any, *rows: tuple[Any, Any]) -> Iterator[list[Any]]:
    """Emit a loop along `rows`, each a (matrix, row index), and yield pointers to their current vectors."""
    arrays = [context.make_array(_MATRIX)(context, builder, array) for array, _ in rows]
    width = _emit_width(context, builder, rows[0][0])
    starts = [builder.gep(array.data, [builder.mul(row, width)]) for array, (_, row) in zip(arrays, rows, strict=True)]
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(VECTOR_WIDTH)) as (offset, _):
        yield [builder.bitcast(builder.gep(start, [offset]), _VECTOR.as_pointer()) for start in starts]


def _emit_multiply(builder: Any, scalar: Any, pointer: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    broadcast = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), VECTOR_WIDTH)(None))
    return builder.fmul(broadcast, builder.load(pointer, align=4), flags=_FASTMATH_FLAGS)


def _emit_add(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(builder.fadd(builder.load(pointer, align=4), vector, flags=_FASTMATH_FLAGS), pointer, align=4)


def _define_combine_rows(typing: Any, out: Any, o: Any, a: Any, x: Any, i: Any, b: Any, y: Any, j: Any) -> Any:
    """out[o] = a * x[i] + b * y[j]"""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, o, a, x, i, b, y, j = values
        with _emit_row_loop(context, builder, (out, o), (x, i), (y, j)) as (target, left, right):
            total = builder.fadd(
                _emit_multiply(builder, a, left), _emit_multiply(builder, b, right), flags=_FASTMATH_FLAGS
            )
            builder.store(total, target, align=4)

    return types.void(_MATRIX, types.intp, *(types.float32, _MATRIX, types.intp) * 2), emit_code


def _define_dot_rows(typing: Any, x: Any, i: Any, y: Any, j: Any, squared: Any) -> Any:
    """x[i] . y[j], or (x[i] ** 2) . y[j]"""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, i, y, j, squared = values
        total = cgutils.alloca_once(builder, _VECTOR)  # type: ignore[no-untyped-call]
        builder.store(_VECTOR(None), total)
        with _emit_row_loop(context, builder, (x, i), (y, j)) as pointers:
            left, right = (builder.load(pointer, align=4) for pointer in pointers)
            product = builder.fmul(
                builder.select(squared, builder.fmul(left, left), left), right, flags=_FASTMATH_FLAGS
            )
            _emit_add(builder, total, product)
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        add = builder.module.declare_intrinsic(f"llvm.vector.reduce.fadd.v{VECTOR_WIDTH}f32", fnty=function_type)
        return builder.call(add, [ir.FloatType()(0), builder.load(total)], fastmath=("reassoc",))

    return types.float32(_MATRIX, types.intp, _MATRIX, types.intp, types.boolean), emit_code


def _create_product_intrinsic(tile_size: int) -> Any:
    """out[o + k] += sum over i < count of x[i, o + k] * y[i], for each k < tile_size. `x` may have any width."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, o, x, y, count = values
        rows = [builder.add(o, o.type(k)) for k in range(tile_size)]
        left = context.make_array(_MATRIX)(context, builder, x)
        totals = [cgutils.alloca_once(builder, _VECTOR) for _ in rows]  # type: ignore[no-untyped-call]
        with _emit_row_loop(context, builder, *((out, row) for row in rows), (y, o.type(0))) as (*targets, right):
            for total in totals:
                builder.store(_VECTOR(None), total)
            vector_count = builder.udiv(_emit_width(context, builder, out), o.type(VECTOR_WIDTH))
            with cgutils.for_range(builder, count) as loop:
                vector = builder.gep(right, [builder.mul(loop.index, vector_count)])
                scalars = builder.gep(left.data, [builder.mul(loop.index, _emit_width(context, builder, x))])
                for row, total in zip(rows, totals, strict=True):
                    _emit_add(
                        builder, total, _emit_multiply(builder, builder.load(builder.gep(scalars, [row])), vector)
                    )
            for target, total in zip(targets, totals, strict=True):
                _emit_add(builder, target, builder.load(total))

    def define_intrinsic(typing: Any, out: Any, o: Any, x: Any, y: Any, count: Any) -> Any:
        return types.void(_MATRIX, types.intp, _MATRIX, _MATRIX, types.intp), emit_code

    return intrinsic(define_intrinsic)


def _define_prefetch_row(typing: Any, x: Any, i: Any) -> Any:
    """Prefetch x[i] into the cache, without blocking."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        with _emit_row_loop(context, builder, values) as (pointer,):
            address = builder.bitcast(pointer, cgutils.voidptr_t)
            builder.call(prefetch, [address, flag(0), flag(3), flag(1)])  # Read access, all cache levels, data.

    return types.void(_MATRIX, types.intp), emit_code


add_product = _create_product_intrinsic(1)
add_products = _create_product_intrinsic(TILE_SIZE)
prefetch_row: Any = intrinsic(_define_prefetch_row)
combine_rows: Any = intrinsic(_define_combine_rows)
dot_rows: Any = intrinsic(_define_dot_rows)
