"""Sixteen single-precision values as one number, for kernels whose rows are too short for the compiler to vectorise.

`load` and `store` count in a C-contiguous array's flat elements. They run on into the next row, but never past the
array's end, so rows are stored in ascending order and `first` blanks what is not wanted.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 16
_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_intrinsic: Any = intrinsic  # its annotation counts the typing context as an argument


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _repeated(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _INDEX(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(_INDEX, LANES), None))


def _below(builder: Any, n: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(_INDEX, LANES), list(range(LANES)))
    return builder.icmp_signed("<", numbers, _repeated(builder, builder.trunc(n, _INDEX)))


def _call(builder: Any, name: str, result: Any, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, fastmath=fastmath)


def _place(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """Return the address, whether all the lanes lie within the array, and how many do."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    left = builder.sub(array.nitems, args[1])
    address = builder.bitcast(builder.gep(array.data, [args[1]]), _VECTOR.as_pointer())
    return address, builder.icmp_signed(">=", left, left.type(LANES)), left


def loadable(values: Any) -> NDArray[np.float32]:
    """Return an array in the form that `load` takes."""
    return np.ascontiguousarray(values, np.float32)


def _is_plain(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@_intrinsic
def load(_context: Any, array: Any, at: Any) -> Any:
    """Return ``array.flat[at:][:LANES]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, left = _place(context, builder, signature, args)
        result = cgutils.alloca_once(builder, _VECTOR)
        with builder.if_else(whole, likely=True) as (inside, at_end):
            with inside:
                builder.store(builder.load(address, align=4), result)
            with at_end:
                given = address, _INDEX(4), _below(builder, left), _VECTOR(None)
                builder.store(_call(builder, "llvm.masked.load.v16f32.p0", _VECTOR, *given), result)
        return builder.load(result)

    return (_lanes(array, types.int64), generate) if _is_plain(array) else None


@_intrinsic
def store(_context: Any, array: Any, at: Any, values: Any) -> Any:
    """Set ``array.flat[at:][:LANES]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, left = _place(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (inside, at_end):
            with inside:
                builder.store(args[2], address, align=4)
            with at_end:
                given = args[2], address, _INDEX(4), _below(builder, left)
                _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), *given)
        return context.get_dummy_value()

    return (types.void(array, types.int64, _lanes), generate) if _is_plain(array) else None


@_intrinsic
def repeat(_context: Any, value: Any) -> Any:
    """Return a value in every lane."""
    return _lanes(types.float32), lambda _, builder, __, args: _repeated(builder, args[0])


@_intrinsic
def first(_context: Any, values: Any, n: Any, rest: Any) -> Any:
    """Keep the first `n` lanes, and set the others to `rest`."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(_below(builder, args[1]), args[0], _repeated(builder, args[2]))

    return _lanes(_lanes, types.int64, types.float32), generate


@_intrinsic
def total(_context: Any, values: Any) -> Any:
    """Return the sum of the lanes."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        single = ir.FloatType()
        return _call(builder, "llvm.vector.reduce.fadd.v16f32", single, single(0), args[0], fastmath=("reassoc",))

    return types.float32(_lanes), generate


@_intrinsic
def peak(_context: Any, values: Any) -> Any:
    """Return the greatest of the lanes."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _call(builder, "llvm.vector.reduce.fmax.v16f32", ir.FloatType(), args[0], fastmath=("nnan",))

    return types.float32(_lanes), generate


@_intrinsic
def larger(_context: Any, values: Any, others: Any) -> Any:
    """Return the greater in each lane. `others` may be a scalar."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        own, other = (_repeated(builder, arg) for arg in args)
        return builder.select(builder.fcmp_ordered(">", own, other), own, other)

    return _lanes(_lanes, _lanes if others == _lanes else types.float32), generate


def _define(sign: Any, instruction: Any) -> None:
    """Let an operator take lanes, or lanes and a single-precision scalar."""
    pairs = [(_lanes, _lanes), (_lanes, types.float32), (types.float32, _lanes)]
    type_callable(sign)(lambda _: lambda left, right: _lanes if (left, right) in pairs else None)
    for pair in pairs:
        lower_builtin(sign, *pair)(
            lambda _, builder, __, args: instruction(builder, *(_repeated(builder, a) for a in args))
        )


for _name, _instruction in {"add": "fadd", "iadd": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
