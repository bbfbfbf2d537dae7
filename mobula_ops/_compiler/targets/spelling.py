"""How numbers, types and operators and calls are written in C++."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._dtypes import BOOL, FLOAT32, FLOAT64, DType
from ..ir import Memory, Value
from ..ops import Call, Symbol

# From the loosest to the tightest.
_LEVELS = ("?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "unary")
PRECEDENCE = {symbol: k for k, level in enumerate(_LEVELS) for symbol in level.split()}
_TIGHTEST = len(_LEVELS)
_SHIFTS = ("<<", ">>")
# Compilers warn of some correct mixtures of operators. So an operand of one of these gets
# parentheses if it is looser than the operator that is given here.
_LOOSEST_OPERAND = {
    **dict.fromkeys(("&&", "||"), "=="),
    **dict.fromkeys(("&", "|", "^"), "unary"),
    **dict.fromkeys(_SHIFTS, "*"),
}


class Code(NamedTuple):
    text: str
    precedence: int = _TIGHTEST
    is_conversion: bool = False

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def type_name(dtype: DType) -> str:
    """The narrow floats keep their namespace, since an author's parameter may be called `half`."""
    if dtype is not dtype.accumulator and dtype.is_float:
        return dtype.cpp.removeprefix("::")
    return "int" if dtype.name == "int32" else dtype.cpp.rpartition(":")[2]


def element_name(memory: Memory) -> str:
    """The type of an argument's elements."""
    name = type_name(memory.dtype)
    return f"std::complex<{name}>" if memory.is_complex else name


def literal(value: Value, is_converted: bool = False) -> Code:
    """`is_converted` says that C++ will convert a plain int to the value's type anyway."""
    number, dtype = value.constant, value.dtype
    if dtype is BOOL:
        return Code("true" if number else "false")
    if dtype.is_float:
        text = _float_text(number, FLOAT64 if dtype is FLOAT64 else FLOAT32)
        text = text if dtype is dtype.accumulator else f"{type_name(dtype)}({text})"
    elif abs(number) < 2**31 and (is_converted or dtype.name == "int32"):
        text = str(number)
    else:
        # The most negative integer has no literal.
        digits = f"{number + 1} - 1" if number < 0 else f"{number}{'u' if number >= 2**63 else ''}"
        text = f"{type_name(dtype)}({number if abs(number) < 2**31 else digits})"
    return Code(text, PRECEDENCE["unary"] if text.startswith("-") else _TIGHTEST)


def _float_text(number: float, dtype: DType) -> str:
    if math.isfinite(number):
        return repr(number) if dtype is FLOAT64 else f"{np.float32(number)!s}f"
    name = "quiet_NaN" if math.isnan(number) else "infinity"
    sign = "-" if math.copysign(1, number) < 0 else ""
    return f"{sign}std::numeric_limits<{type_name(dtype)}>::{name}()"


def spell(
    spelling: Symbol | Call,
    operands: Sequence[Value],
    codes: Sequence[Code],
    dtype: DType,
    is_vector: bool = False,
) -> Code:
    """`codes` are those of the operands, and `dtype` is that of the result."""
    if isinstance(spelling, Call):
        function = spelling.function.format(type=type_name(dtype))
        is_conversion = spelling.function == "{type}"
        # C++ may take `int(float(x[k]))` for the type of a function whose parameter is an array.
        if is_conversion and codes[0].is_conversion:
            function = f"static_cast<{function}>"
        return Code(f"{function}({', '.join(x.text for x in codes)})", _TIGHTEST, is_conversion)
    symbol = spelling.text
    if len(operands) == 1:
        return Code(symbol + codes[0].within(_TIGHTEST), PRECEDENCE["unary"])
    if symbol == "?":
        return _select(operands, codes)
    logical = {"&": "&&", "|": "||"} if dtype is BOOL and not is_vector else {}
    return _binary(logical.get(symbol, symbol), operands, codes)


def _binary(symbol: str, operands: Sequence[Value], codes: Sequence[Code]) -> Code:
    level, (left, right) = PRECEDENCE[symbol], codes
    has_one_constant = (operands[0].constant is None) != (operands[1].constant is None)
    if has_one_constant and symbol not in _SHIFTS:
        left, right = (
            code if x.constant is None else literal(x, is_converted=True)
            for x, code in zip(operands, codes, strict=True)
        )
    if symbol == "+" and right.precedence == PRECEDENCE["unary"] and right.text.startswith("-"):
        symbol, right = "-", Code(right.text[1:])
    if level < PRECEDENCE["+"]:
        inner = PRECEDENCE[_LOOSEST_OPERAND.get(symbol, "+")]
        return Code(f"{left.within(inner)} {symbol} {right.within(inner)}", level)
    return Code(f"{left.within(level)} {symbol} {right.within(level + 1)}", level)


def _select(operands: Sequence[Value], codes: Sequence[Code]) -> Code:
    condition, a, b = operands
    if a.dtype is BOOL and b.constant == 0:
        return _binary("&&", (condition, a), codes[:2])
    if a.dtype is BOOL and a.constant == 1:
        return _binary("||", (condition, b), codes[::2])
    return Code("{} ? {} : {}".format(*(code.within(1) for code in codes)), 0)
