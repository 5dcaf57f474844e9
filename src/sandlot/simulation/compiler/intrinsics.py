"""The functions that the compiler has its own code for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from sandlot.simulation.compiler import callbacks, library
from sandlot.simulation.compiler.extras import plan_cast, plan_library
from sandlot.simulation.compiler.numba_types import POINTER, WORD, ColumnType, plain, word_at
from sandlot.simulation.compiler.plan import Plan, call_back, raise_if
from sandlot.simulation.compiler.sources import Refusal

if TYPE_CHECKING:
    from sandlot.simulation.compiler.compilation import Compilation

_ADDRESS, _LENGTH, _ROOM = range(3)  # the words of a column


def plan_intrinsic(compilation: Compilation, function: Any, operands: list[Any]) -> Plan:
    if function is library.nanoseconds:
        return Plan(types.int64, [], _read_clock)
    if function is library.run_in_python:
        return _plan_in_python([types.unliteral(each) for each in operands])
    first = operands[0]
    if function is library.code_bytes:
        return _plan_bytes(first)
    if isinstance(first, ColumnType):
        return _plan_column(function, first)
    if function is library.unshared:
        is_array = isinstance(first, types.Array)
        return plan_library(compilation, library.copied, first) if is_array else plan_cast(first, first)
    if first == types.none:  # the typing tries again once it has seen more
        raise Refusal("a value here is always None")
    return plan_cast(plain(first), plain(first))


def _plan_column(function: Any, column: ColumnType) -> Plan:
    item = from_dtype(np.dtype(column.detail))
    array = types.Array(item, 1, "C")

    def append(context: Any, builder: Any, values: Any) -> Any:
        count = builder.load(word_at(builder, values[0], _LENGTH))
        _resize(context, builder, [values[0], builder.add(count, WORD(1))])
        address = builder.load(word_at(builder, values[0], _ADDRESS))
        data = builder.inttoptr(address, context.get_data_type(item).as_pointer())
        context.pack_value(builder, item, values[1], builder.gep(data, [count]))
        return context.get_dummy_value()

    def items(context: Any, builder: Any, values: Any) -> Any:
        address, length = (builder.load(word_at(builder, values[0], at)) for at in (_ADDRESS, _LENGTH))
        return _view(context, builder, array, address, length)

    return {
        library.column_append: Plan(types.none, [column, item], append),
        library.column_items: Plan(array, [column], items),
        library.resize_column: Plan(types.none, [column, types.int64], _resize),
    }[function]


def _resize(context: Any, builder: Any, values: Any) -> Any:
    column, length = values
    room = word_at(builder, column, _ROOM)
    with builder.if_then(builder.icmp_signed(">", length, builder.load(room)), likely=False):
        call_back(builder, callbacks.GROW, builder.ptrtoint(column, WORD), length)
        still_full = builder.icmp_signed(">", length, builder.load(room))
        raise_if(context, builder, still_full, MemoryError, "There is no room for more observations.")
    builder.store(length, word_at(builder, column, _LENGTH))
    return context.get_dummy_value()


def _view(context: Any, builder: Any, kind: Any, address: Any, length: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    size = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    populate_array(array, builder.inttoptr(address, array.data.type), [length], [size], size, None)
    return array._getvalue()


def _plan_bytes(text: Any) -> Plan:
    if plain(text) != types.unicode_type:
        raise Refusal(f"a name or tag is a string, not a value of type {text}")
    array = types.Array(types.uint8, 1, "C", readonly=True)

    def build(context: Any, builder: Any, values: Any) -> Any:
        string = context.make_helper(builder, types.unicode_type, values[0])
        size = builder.mul(string.length, builder.zext(string.kind, WORD))  # its kind is bytes per character
        return _view(context, builder, array, builder.ptrtoint(string.data, WORD), size)

    return Plan(array, [types.unicode_type], build)


def _read_clock(context: Any, builder: Any, values: Any) -> Any:
    signature = ir.FunctionType(ir.IntType(32), [POINTER, POINTER])
    now = cgutils.alloca_once(builder, WORD)
    builder.call(
        cgutils.get_or_insert_function(builder.module, signature, callbacks.CLOCK), [now, POINTER(None)]
    )
    return builder.load(now)


def _plan_in_python(operands: list[Any]) -> Plan:
    packed = types.Tuple(operands)

    def build(context: Any, builder: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        variables = context.make_tuple(builder, packed, values)
        context.nrt.incref(builder, packed, variables)  # boxing takes a reference
        arguments = python.from_native_value(packed, variables, context.get_env_manager(builder))
        function = python.unserialize(python.serialize_object(callbacks.evaluate))
        result = python.call(function, arguments)
        for each in (function, arguments, result):
            python.decref(each)
        python.gil_release(lock)
        with builder.if_then(cgutils.is_null(builder, result), likely=False):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return Plan(types.none, operands, build)
