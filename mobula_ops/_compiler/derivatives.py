"""The derivative of each function on floats. The rules at kinks are those of a formula.

A rule takes a derivative `d`, the operands, and the result `y`. For each operand, it returns d
times the partial derivative, or None if that is zero. Since that is one number times another, the
same rule serves forward mode, where d is the operand's tangent, and reverse mode, where it is the
result's gradient.

The rules use a few operations of their own, each of which is zero if its first operand is known to
be zero:

    scale(d, x)     d * x
    times(d, x)     d * x, but 0 if d is 0, even if x is infinite or NaN
    guarded(d, x)   d * x, but 0 if either is 0
    over(d, x)      d / x, but 0 if d is 0
    shrunk(d, x)    d / x, but 0 if d is 0 or x is infinite. It is put in last, and has no rule
    steep(d)        d. It marks a derivative that may be infinite where its function is finite
    sum(a, b)       a + b, in a sum whose terms may be added in any order
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._dtypes import BOOL, FLOAT64
from .building import Builder
from .folding import converted
from .ir import Instruction, Value

# What goes before the name of a function of random/draws.h, in the name of its operation.
DRAWS = "mobula_ops::random_draws::"


class Term:
    """A value, with Python's operators."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value

    def __getattr__(self, operation: str) -> Callable[..., Term]:
        """`x.exp()` is the operation "exp" on x."""
        return lambda *others: self._apply(operation, self, *others)

    def _apply(self, operation: str, *operands: Term | float) -> Term:
        dtype = next(x.value.dtype for x in operands[::-1] if isinstance(x, Term))
        values: Any = [x.value if isinstance(x, Term) else converted(x, dtype) for x in operands]
        return Term(self.builder, self.builder.compute(operation, *values))

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        return self._apply("select", condition, self, otherwise)

    def equals(self, other: Term | float) -> Term:
        return self._apply("==", self, other)

    def test(self, name: str) -> Term:
        return Term(self.builder, self.builder.emit(name, self.value, dtype=BOOL))

    def __neg__(self) -> Term:
        return self._apply("negative", self)


def _add_operator(method: str, symbol: str) -> None:
    setattr(Term, f"__{method}__", lambda x, y: x._apply(symbol, x, y))
    setattr(Term, f"__r{method}__", lambda x, y: x._apply(symbol, y, x))


_METHODS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "or": "|", "and": "&"}
for _method, _symbol in (_METHODS | {"lt": "<", "gt": ">"}).items():
    _add_operator(_method, _symbol)


def _winner(d: Any, a: Any, b: Any, is_first: Any) -> Any:
    """For min and max. At a tie, each operand gets half."""
    return [d.scale(0.5).where(a.equals(b), d.where(x)) for x in (is_first, _not(is_first))]


def _pow(d: Any, x: Any, n: Any, y: Any) -> Any:
    by_base = d.times(n.times(x.pow(n - 1)))
    is_smooth = n.value.constant is not None and n.value.constant >= 1
    by_exponent = y.times(x.log()).where(_not(x.equals(0) & n.equals(0)))
    return by_base if is_smooth else by_base.steep(), d.times(by_exponent)


def _not(condition: Term) -> Term:
    return condition._apply("!", condition)


def _atan2(d: Any, a: Any, b: Any, y: Any) -> Any:
    length = a.hypot(b)
    return [x.over(length).over(length).steep() for x in (d.guarded(b), -d.guarded(a))]


_ERF = 2 / math.sqrt(math.pi)


def _log_slope(key: Term, index: Term, position: Term, shape: Term) -> Term:
    """The implicit derivative of a gamma draw's logarithm. It has no derivative of its own."""
    builder, operands = shape.builder, (x.value for x in (key, index, position, shape))
    reason = "a draw of gamma() or beta() has only a first derivative"
    slope = builder.emit(DRAWS + "gamma_log_slope", *operands, dtype=FLOAT64, target=reason)
    return Term(builder, slope)


def _gamma(d: Term, key: Term, index: Term, position: Term, shape: Term, y: Term) -> Any:
    return None, None, None, d.times(y.times(_log_slope(key, index, position, shape)))


def _beta(d: Term, key: Term, index: Term, position: Any, a: Term, b: Term, y: Any) -> Any:
    """y is the sigmoid of the difference between the logarithms of two gamma draws."""
    of_a, of_b = _log_slope(key, index, position, a), _log_slope(key, index, position + 1, b)
    steepness = y * (1 - y)
    return None, None, None, d.times(steepness.times(of_a)), -d.times(steepness.times(of_b))


RULES: dict[str, Callable[..., Sequence[Any]]] = {
    "+": lambda d, a, b, y: (d, d),
    "-": lambda d, a, b, y: (d, -d),
    "*": lambda d, a, b, y: (d.scale(b), d.scale(a)),
    "/": lambda d, a, b, y: (d.over(b), -d.over(b).times(y)),
    "negative": lambda d, x, y: [-d],
    "cast": lambda d, x, y: [d],
    "select": lambda d, c, a, b, y: (None, d.where(c), d.where(_not(c))),
    "fma": lambda d, a, b, c, y: (d.scale(b), d.scale(a), d),
    "exp": lambda d, x, y: [d.times(y)],
    "exp2": lambda d, x, y: [d.times(math.log(2) * y)],
    "expm1": lambda d, x, y: [d.times(x.exp())],
    "log": lambda d, x, y: [d.over(x)],
    "log2": lambda d, x, y: [d.over(math.log(2) * x)],
    "log10": lambda d, x, y: [d.over(math.log(10) * x)],
    "log1p": lambda d, x, y: [d.over(1 + x)],
    "sqrt": lambda d, x, y: [d.over(2 * y).steep()],
    "rsqrt": lambda d, x, y: [d.times(y).over(-2 * x)],
    "cbrt": lambda d, x, y: [d.over(3 * y * y).steep()],
    "pow": _pow,
    "sigmoid": lambda d, x, y: [d.times(y * (1 - y))],
    "tanh": lambda d, x, y: [d.times(1 - y * y)],
    "erf": lambda d, x, y: [d.times(_ERF * (-x * x).exp())],
    "erfc": lambda d, x, y: [d.times(-_ERF * (-x * x).exp())],
    "sin": lambda d, x, y: [d.times(x.cos())],
    "cos": lambda d, x, y: [d.times(-x.sin())],
    "tan": lambda d, x, y: [d.times(1 + y * y)],
    "sinh": lambda d, x, y: [d.times(x.cosh())],
    "cosh": lambda d, x, y: [d.times(x.sinh())],
    "asin": lambda d, x, y: [d.over(((1 - x) * (1 + x)).sqrt()).steep()],
    "acos": lambda d, x, y: [d.over(-((1 - x) * (1 + x)).sqrt()).steep()],
    "atan": lambda d, x, y: [d.over(1 + x * x)],
    "asinh": lambda d, x, y: [d.over(x.hypot(1))],
    "acosh": lambda d, x, y: [d.over((x - 1).sqrt() * (x + 1).sqrt()).steep()],
    "atanh": lambda d, x, y: [d.over((1 - x) * (1 + x))],
    "atan2": _atan2,
    "hypot": lambda d, a, b, y: (d.times(a.over(y)), d.times(b.over(y))),
    "fmod": lambda d, a, b, y: (d, -d.times(((a - y) / b).rint())),
    "abs": lambda d, x, y: [(-d).where(x < 0, d).where(_not(x.equals(0)))],
    "copysign": lambda d, a, b, y: (d.where(a.test("signbit").equals(b.test("signbit")), -d), None),
    "max": lambda d, a, b, y: _winner(d, a, b, (a > b) | a.test("isnan")),
    "min": lambda d, a, b, y: _winner(d, a, b, (a < b) | a.test("isnan")),
    "fmax": lambda d, a, b, y: _winner(d, a, b, (a > b) | b.test("isnan")),
    "fmin": lambda d, a, b, y: _winner(d, a, b, (a < b) | b.test("isnan")),
    "std::max": lambda d, a, b, y: _winner(d, a, b, _not(a < b)),
    "std::min": lambda d, a, b, y: _winner(d, a, b, _not(b < a)),
    # The operations of these rules themselves, for higher derivatives.
    "sum": lambda d, a, b, y: (d, d),
    "steep": lambda d, x, y: [d.steep()],
    "scale": lambda d, a, b, y: (d.scale(b), d.scale(a)),
    "times": lambda d, a, b, y: (d.times(b), d.guarded(a)),
    "guarded": lambda d, a, b, y: (d.guarded(b), d.guarded(a)),
    "over": lambda d, a, b, y: (d.over(b), -d.guarded(y).over(b)),
    DRAWS + "gamma": _gamma,
    DRAWS + "beta": _beta,
}
# These are constant between their jumps.
FLAT = ("floor", "ceil", "trunc", "round", "rint", "nearbyint", "stop_gradient")

# These often give infinity on the way to a finite result, as exp does in 1 / (1 + exp(-x)).
OVERFLOWING = ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "log", "log2", "log10", "log1p")


def contribution(
    builder: Builder, step: Instruction, values: Sequence[Value], k: int, d: Value
) -> Any:
    """`d` times the derivative of a step by operand k. `values` are its operands and its result."""
    rule = RULES.get(step.operation)
    if rule is None:
        reason = step.target or f"the derivative of {step.operation} is not known"
        return builder.emit("unknown_slope", d, dtype=d.dtype, target=reason)
    term = rule(*(Term(builder, value) for value in (d, *values)))[k]
    return term and term.value
