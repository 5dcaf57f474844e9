"""What the typing and the lowering of one operation share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils


@dataclass(frozen=True)
class Plan:
    result: Any  # a Numba type
    operands: Sequence[Any]  # the Numba types that `build` expects
    build: Callable[[Any, Any, Sequence[Any]], Any]  # (context, builder, values) -> a new reference


def raise_if(context: Any, builder: Any, condition: Any, error: type[Exception], message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, error, (message,))


def call_back(builder: Any, symbol: str, *words: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [word.type for word in words])
    function = cgutils.get_or_insert_function(builder.module, signature, symbol)
    function.attributes.add("cold")
    builder.call(function, words)
