"""Vectors of eight numbers, for kernels whose inner loops are too short for Numba to vectorise.

They live in registers, and have arithmetic with each other and with plain numbers. LLVM maps
them to whatever the processor has. Numba's cache does not watch this file, so after a change touch
those that import it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from polyad.runtime.padding import WIDTH

_LANES, _PLACES = (ir.VectorType(kind, WIDTH) for kind in (ir.DoubleType(), ir.IntType(32)))


class _Vector(types.Type):  # type: ignore[misc]
    """Numba's name for `_LANES`."""


_VECTOR = _Vector("eight float64")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, places = signature.args[0], zip(arguments[1:3], signature.args[1:3], strict=True)
    array = context.make_array(kind)(context, builder, arguments[0])
    indices = [context.cast(builder, index, own, types.intp) for index, own in places]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
    is_number = signature.return_type == types.float64
    return pointer if is_number else builder.bitcast(pointer, _LANES.as_pointer())


def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=8)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Return a vector as it is, and a number in every lane."""
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float64)
    one = builder.insert_element(_LANES(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, _PLACES(None))


def _is_matrix(kind: Any) -> bool:
    return bool((kind.dtype, kind.ndim, kind.layout) == (types.float64, 2, "C"))


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`load(matrix, i, j)` is `matrix[i, j : j + WIDTH]`. Nothing is checked."""
    return (_VECTOR(matrix, row, column), _read) if _is_matrix(matrix) else None


@intrinsic  # type: ignore[untyped-decorator]
def entry(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`entry(matrix, i, j)` is `matrix[i, j]`, without the tests for a negative index."""
    return (types.float64(matrix, row, column), _read) if _is_matrix(matrix) else None


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`store(matrix, i, j, x)` sets `matrix[i, j : j + WIDTH]` to a vector or a number."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = _spread(context, builder, arguments[3], value)
        builder.store(lanes, _address(context, builder, signature, arguments), align=8)

    return (types.void(matrix, row, column, value), code) if _is_matrix(matrix) else None


@intrinsic  # type: ignore[untyped-decorator]
def zero(_: Any) -> Any:
    """`zero()` is the vector from which a sum starts."""
    return _VECTOR(), lambda *_: _LANES(None)


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, vector: Any) -> Any:
    """`total(x)` is the sum of the lanes."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes,) = arguments
        for gap in (4, 2, 1):
            swapped = _PLACES([lane ^ gap for lane in range(WIDTH)])
            lanes = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, swapped))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float64(_VECTOR), code


def maximum(a: Any, b: Any) -> Any:
    """Return the larger of each lane."""
    return np.maximum(a, b)


def minimum(a: Any, b: Any) -> Any:
    """Return the smaller of each lane."""
    return np.minimum(a, b)


def exceeds(a: Any, b: Any) -> Any:
    """Return 1 in the lanes where a > b, and 0 in the others."""
    return 1.0 * (a > b)


def _define(emit: Callable[..., Any], *functions: Callable[..., Any]) -> None:
    """Give functions of two numbers a meaning for vectors. `emit` takes a builder and the two."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _VECTOR if _VECTOR in (a, b) else None)
        for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *kinds)(code)


_FUSED = ["contract"]
_define(lambda llvm, a, b: llvm.fadd(a, b, flags=_FUSED), operator.add, operator.iadd)
_define(lambda llvm, a, b: llvm.fsub(a, b, flags=_FUSED), operator.sub, operator.isub)
_define(lambda llvm, a, b: llvm.fmul(a, b, flags=_FUSED), operator.mul, operator.imul)
_define(lambda llvm, a, b: llvm.fdiv(a, b), operator.truediv)
_define(lambda llvm, a, b: llvm.select(llvm.fcmp_ordered(">", a, b), a, b), maximum)
_define(lambda llvm, a, b: llvm.select(llvm.fcmp_ordered("<", a, b), a, b), minimum)
_define(
    lambda llvm, a, b: llvm.select(llvm.fcmp_ordered(">", a, b), _LANES(1.0), _LANES(None)), exceeds
)
