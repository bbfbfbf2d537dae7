"""The table of operations. A row says all that the passes know about one operation.

**Types.** A row begins with a name, and the types of the operands and the result. Within a row, T
is one type throughout, which is also that of the target's elements, and "..." is any operands.

**Derivatives.** A rule takes a derivative `d`, the operands, and the result `y`, each as a `Term`
of passes/derivatives.py. For each operand, it returns d times the partial derivative, or None if
that is zero. Since that is one number times another, the same rule serves forward mode, where d is
the operand's tangent, and reverse mode, where it is the result's gradient. docs/elementwise.md has
the rules at kinks. The two modes handle accesses to memory and the marks of a reduction themselves.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from types import NoneType
from typing import Any, NamedTuple

from .._dtypes import DTYPES, DType
from . import folding
from .folding import Fold, constants, integers, neutral, zero_if_any, zero_if_first
from .ir import (
    BlackBox,
    Check,
    Instruction,
    Label,
    Memory,
    Message,
    Region,
    Role,
    Statement,
    Target,
    Value,
    Variable,
)


class Effect(enum.Flag):
    # The result depends only on the operands, and nothing else happens.
    NONE = 0
    READS = enum.auto()
    WRITES = enum.auto()
    # It must stay in its place among the others, but may go if nothing needs it.
    ORDERED = enum.auto()
    # It must stay, even if nothing needs it.
    VISIBLE = enum.auto()


class Symbol(NamedTuple):
    """Spelt as an operator of C++."""

    text: str


class Call(NamedTuple):
    """Spelt as a call. In the function's name, {type} is the type of the result."""

    function: str
    # The header that declares it, unless every derived kernel includes that.
    header: str = ""


class Template(NamedTuple):
    """Spelt as this text, with {0} and {1} for the operands. targets/printing.py fills it in."""

    text: str


# The spelling of an operation that gives its first operand, and only tells the passes something.
IDENTITY = Template("{0}")


@dataclass(frozen=True)
class Op:
    name: str
    types: str
    # None if a pass removes the operation before printing, or if the printer has code for it.
    spelling: Symbol | Call | Template | None
    # Its rule, or else the reason why a gradient cannot pass through it, if there is more to say.
    derivative: Callable[..., Sequence[Any]] | str = ""
    _: KW_ONLY
    # These are tried in order.
    folds: Sequence[Fold] = ()
    effects: Effect = Effect.NONE
    target: type = NoneType
    # Whether it is cheap, and cannot fail whatever its operands are.
    is_safe: bool = False
    # Whether it often gives infinity on the way to a finite result, as in 1 / (1 + exp(-x)).
    overflows: bool = False
    # Whether it may give a finite result for an operand that has overflowed, although its rule is
    # not just d times a factor that is then zero. Forward mode must then test for that itself.
    saturates: bool = False
    # Roughly how many additions take as long.
    cost: int = 1
    # If its target may be a Check: the function in mobula/gradient/checks.h that then spells it.
    check: str | None = None
    # Whether its result is a vector, with a number for each SIMD lane. With None, it is one if any
    # operand is.
    gives_vector: bool | None = None

    @functools.cached_property
    def operand_types(self) -> list[str]:
        return self.types.partition("->")[0].split()

    @functools.cached_property
    def result_type(self) -> str:
        """This is empty if there is no result."""
        return self.types.partition("->")[2].strip()

    def result_dtype(self, operands: Sequence[Value], target: Target) -> DType:
        """For an operation whose result cannot have just any type."""
        if self.result_type != "T":
            return DTYPES[self.result_type]
        if isinstance(target, Memory | Variable):
            return target.dtype
        return operands[self.operand_types.index("T")].dtype

    def folded(self, operands: Sequence[Value], dtype: DType) -> Value | None:
        for fold in self.folds:
            if result := fold(operands, dtype):
                return result
        return None


def flat(d: Any, *values: Any) -> Any:
    """The rule of a function that is constant between its jumps."""
    return [None] * len(values)


def _product(d: Any, a: Any, b: Any, y: Any) -> Any:
    return d.scale(b), d.scale(a)


def _guarded(d: Any, a: Any, b: Any, y: Any) -> Any:
    """Where b has flattened an `a` that overflowed, the product stays zero as b varies."""
    return d.guarded(b), d.guarded(a.where(a.isfinite() | ~b.equals(0)))


def _extremum(first_wins: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The rule of a minimum or a maximum. At a tie, each operand gets half."""

    def rule(d: Any, a: Any, b: Any, y: Any) -> Any:
        is_first = first_wins(a, b)
        return [d.scale(0.5).where(a.equals(b), d.where(x)) for x in (is_first, ~is_first)]

    return rule


def _pow(d: Any, x: Any, n: Any, y: Any) -> Any:
    by_base = d.times(n.times(x.pow(n - 1)))
    is_smooth = n.value.constant is not None and n.value.constant >= 1
    by_exponent = y.times(x.log()).where(~(x.equals(0) & n.equals(0)))
    return by_base if is_smooth else by_base.steep(), d.times(by_exponent)


def _atan2(d: Any, a: Any, b: Any, y: Any) -> Any:
    length = a.hypot(b)
    return [x.over(length).over(length).steep() for x in (d.guarded(b), -d.guarded(a))]


def _gamma(d: Any, key: Any, index: Any, position: Any, shape: Any, y: Any) -> Any:
    return None, None, None, d.times(y.times(key.draw_gamma_log_slope(index, position, shape)))


def _beta(d: Any, key: Any, index: Any, position: Any, a: Any, b: Any, y: Any) -> Any:
    """y is the sigmoid of the difference between the logarithms of two gamma draws."""
    of_a = key.draw_gamma_log_slope(index, position, a)
    of_b = key.draw_gamma_log_slope(index, position + 1, b)
    steepness = y * (1 - y)
    return None, None, None, d.times(steepness.times(of_a)), -d.times(steepness.times(of_b))


def _operator(symbol: str, types: str, rule: Any, *folds: Fold, **options: Any) -> Op:
    options.setdefault("is_safe", True)
    return Op(symbol, types, Symbol(symbol), rule, folds=folds, **options)


def _function(function: str, types: str, rule: Any = "", cost: int = 25, **options: Any) -> Op:
    """The operation's name is the function's, without its namespace."""
    return Op(function.rpartition(":")[2], types, Call(function), rule, cost=cost, **options)


def _draw(function: str, types: str, rule: Any = "", cost: int = 80) -> Op:
    """Its first operands are a stream's key and index, and a position in that stream."""
    call = Call(f"mobula_ops::random_draws::{function}", "mobula/random/draws.h")
    name = f"draw_{function.partition('<')[0]}"
    return Op(name, f"uint64 uint64 uint64 {types}", call, rule, cost=cost)


def _acting(
    target: type, name: str, types: str, effects: Effect, text: str = "", cost: int = 1
) -> Op:
    spelling = Template(text) if text else None
    return Op(name, types, spelling, effects=effects, target=target, cost=cost)


def _joins(name: str, expression: str, rule: Any = "") -> Iterator[Op]:
    """For all the kernel's threads, for those that share a row, and for targets/launches.py."""
    join = f"[](auto a, auto b) {{{{ return {expression}; }}}}"
    calls = {
        "team": "{team}.join(",
        "row": f"{ROW_TEAM}.join(",
        "block": "gradient::join_block({team}, ",
    }
    for prefix, call in calls.items():
        text, own_rule = Template(f"{call}{{0}}, {join})"), rule if prefix == "team" else ""
        yield Op(f"{prefix}_{name}", "T -> T", text, own_rule, effects=Effect.ORDERED, cost=25)
    text = Template(f"gradient::join_grid({{team}}, {{target}}, {{1}}, {{2}}, {join})")
    effects = Effect.READS | Effect.ORDERED
    yield Op(f"grid_{name}", "int64 T int32 -> T", text, effects=effects, target=Memory, cost=25)


def _of_lanes(name: str, types: str, text: str, **options: Any) -> Op:
    """In the text, {vector[1]} is an operand as a vector, and {mask} is the last operand."""
    return Op(name, types, Template(text), **options)


def _lanes_access(name: str, types: str, text: str) -> Op:
    effects = _WRITES if types.endswith("->") else _READS
    return _of_lanes(name, types, text, target=Memory, effects=effects, gives_vector=True)


def _store_of_fields(count: int) -> Op:
    fields = ", ".join(f"{{vector[{k + 2}]}}" for k in range(count))
    text = "lanes::store_fields(&{target}[{0}], {{" + fields + "}}{mask})"
    return _lanes_access(f"store_{count}_fields", f"int64 int64 {'T ' * count}bool ->", text)


def _store_of_pack(width: int) -> Op:
    items = ", ".join(f"{{{k + 1}}}" for k in range(width))
    text = f"gradient::store_pack(&{{target}}[{{0}}], {items})"
    return _acting(Memory, f"store_pack_of_{width}", f"int64 {'T ' * width}->", _WRITES, text)


# What a printed kernel calls its gradient::RowTeam, and the type and the method of each question.
ROW_TEAM = "mobula_row"
ROW_QUERIES = {
    "row_member": ("int32", "id"),
    "row_size": ("int32", "size"),
    "row_team": ("int32", "number"),
    "row_has_packs": ("bool", "has_packs"),
}
PACK_WIDTHS = (2, 4, 8)
# Lanes reach records of so many elements with whole vectors and shuffles.
FIELD_COUNTS = (2, 3, 4, 8)
_UNARY, _BINARY, _TEST, _COMPARISON = "T -> T", "T T -> T", "T -> bool", "T T -> bool"
_ERF, _LN2, _LN10 = 2 / math.sqrt(math.pi), math.log(2), math.log(10)
_READS, _WRITES, _ORDERED = Effect.READS, Effect.WRITES, Effect.ORDERED


class Join(NamedTuple):
    """How an update makes an element's new value: `operation(element, value)`, unless swapped."""

    operation: str
    is_swapped: bool = False


# Each of these operations chooses one of a and b, as this C++ does. They differ for a NaN.
EXTREMES = {
    **{"max": "b > a || b != b ? b : a", "min": "b < a || b != b ? b : a"},
    **{"fmax": "b > a || a != a ? b : a", "fmin": "b < a || a != a ? b : a"},
    **{"std::max": "b > a ? b : a", "std::min": "b < a ? b : a"},
}
# The updates other than additions. Their order changes only rounding, or what becomes of a NaN.
JOINS = {
    **{f"update_{x}": Join(x) for x in ("+", "-", "*", "/", "&", "|", "^")},
    **{f"update_{x}": Join(x) for x in (*EXTREMES, "tied_max", "tied_min")},
    **{f"update_{x}_swapped": Join(x, is_swapped=True) for x in ("std::max", "std::min")},
}

# fmt: off
_ROWS = (
    # The operators of C++.
    _operator("+", _BINARY, lambda d, a, b, y: (d, d),
              constants(operator.add), integers(neutral(0)), check="sum"),
    _operator("-", _BINARY, lambda d, a, b, y: (d, -d),
              constants(operator.sub), integers(folding.minus_zero), check="difference"),
    _operator("*", _BINARY, _product, constants(operator.mul), integers(zero_if_any), neutral(1),
              check="product"),
    _operator("/", _BINARY, lambda d, a, b, y: (d.over(b), -d.over(b).times(y)),
              integers(constants(folding.quotient)), integers(folding.over_one),
              is_safe=False, saturates=True, cost=8, check="quotient"),
    _operator("%", _BINARY, flat, constants(lambda a, b: a - b * folding.quotient(a, b)),
              is_safe=False, cost=8, check="remainder"),
    _operator("&", _BINARY, flat, constants(operator.and_), zero_if_any, folding.and_true),
    _operator("|", _BINARY, flat, constants(operator.or_), neutral(0)),
    _operator("^", _BINARY, flat, constants(operator.xor)),
    _operator("<<", "T any -> T", flat, constants(lambda a, b: a << b % 64), folding.unshifted,
              is_safe=False),
    _operator(">>", "T any -> T", flat, constants(lambda a, b: a >> b % 64), folding.unshifted,
              is_safe=False),
    _operator("~", _UNARY, flat, constants(operator.invert)),
    _operator("!", "bool -> bool", flat, constants(operator.not_)),
    _operator("<", _COMPARISON, flat, constants(operator.lt), folding.below_itself),
    _operator("<=", _COMPARISON, flat, constants(operator.le)),
    _operator(">", _COMPARISON, flat, constants(operator.gt)),
    _operator(">=", _COMPARISON, flat, constants(operator.ge)),
    _operator("==", _COMPARISON, flat, constants(operator.eq), folding.equal_to_itself),
    _operator("!=", _COMPARISON, flat, constants(operator.ne)),
    Op("negative", _UNARY, Symbol("-"), lambda d, x, y: [-d],
       folds=[constants(operator.neg)], is_safe=True, check="negative"),
    Op("select", "bool T T -> T", Symbol("?"),
       lambda d, c, a, b, y: (None, d.where(c), d.where(~c)),
       folds=[folding.known_choice], is_safe=True),
    Op("cast", "any -> any", Call("{type}"), lambda d, x, y: [d],
       folds=[constants(lambda x: x), folding.same_type], is_safe=True, check="cast<{type}>"),
    # The same bits, between a float and an integer of its size.
    Op("bit_cast", "any -> any", Call("gradient::bit_cast<{type}>"), flat,
       folds=[folding.same_bits], is_safe=True),
    # The cast of a loop's end to its counter's type. One that is too low becomes the type's lowest.
    Op("count", "any -> any", Call("gradient::count<{type}>"), flat,
       folds=[folding.known_count], is_safe=True),
    # a + b, in a sum whose terms may be added in any order. The sign of a zero may be lost.
    Op("sum", _BINARY, Symbol("+"), lambda d, a, b, y: (d, d), folds=[neutral(0)]),
    # index(i, length) is i, which is an index of an axis with this length. An "offset" is the same
    # for a whole array, as if it had one axis.
    *(Op(name, "int64 int64 -> int64", IDENTITY, flat, folds=[folding.within_length], cost=0,
         check="index") for name in ("index", "offset")),
    Op("non_null", _UNARY, IDENTITY, flat, folds=[constants(lambda x: x)], cost=0,
       check="pointer"),
    # Its operand, which chooses the quick version of a loop.
    *(_function(f"gradient::{name}", "bool -> bool", folds=[constants(bool)], cost=0)
      for name in ("needs_no_checks", "inner_needs_no_checks")),
    # A whole number that a float holds, or NaN if it is so large that it may have been rounded.
    _function("gradient::exact", "float64 -> float64", cost=2),
    # The same for any number, which is first rounded towards zero.
    _function("gradient::whole", "float64 -> float64", cost=4),

    # The functions of mobula/math.h. A derivative also uses these for their namesakes in <cmath>.
    _function("math::exp", _UNARY, lambda d, x, y: [d.times(y)], overflows=True),
    _function("math::expm1", _UNARY, lambda d, x, y: [d.times(x.exp())], overflows=True),
    _function("math::log", _UNARY, lambda d, x, y: [d.over(x)], overflows=True),
    _function("math::log1p", _UNARY, lambda d, x, y: [d.over(1 + x)], overflows=True),
    _function("math::pow", _BINARY, _pow, overflows=True, saturates=True),
    _function("math::sqrt", _UNARY, lambda d, x, y: [d.over(2 * y).steep()]),
    _function("math::rsqrt", _UNARY, lambda d, x, y: [d.times(y).over(-2 * x)]),
    _function("math::sigmoid", _UNARY, lambda d, x, y: [d.times(y * (1 - y))]),
    _function("math::tanh", _UNARY, lambda d, x, y: [d.times(1 - y * y)]),
    _function("math::erf", _UNARY, lambda d, x, y: [d.times(_ERF * (-x * x).exp())]),
    _function("math::sin", _UNARY, lambda d, x, y: [d.times(x.cos())]),
    _function("math::cos", _UNARY, lambda d, x, y: [d.times(-x.sin())]),
    _function("math::abs", _UNARY, lambda d, x, y: [(-d).where(x < 0, d).where(~x.equals(0))],
              cost=1),
    _function("math::max", _BINARY, _extremum(lambda a, b: (a > b) | a.isnan()),
              folds=[integers(constants(max))], cost=1),
    _function("math::min", _BINARY, _extremum(lambda a, b: (a < b) | a.isnan()),
              folds=[integers(constants(min))], cost=1),
    # These stand for the first two inside atomic_max and atomic_min, until passes/extremes.py.
    *(Op(name, _BINARY, None) for name in ("tied_max", "tied_min")),
    Op("stop_gradient", _UNARY, IDENTITY, flat),
    # Its operand, rounded as it is written. The second is for a function's result, and so keeps
    # its loop out of SIMD lanes, whose functions have other last bits.
    *(Op(name, _UNARY, Call("gradient::pinned"), lambda d, x, y: [d], cost=4)
      for name in ("pinned", "pinned_call")),
    # The same as stop_gradient, for what a search has found. That is always worth keeping.
    Op("found", _UNARY, None, flat, folds=[constants(lambda x: x)]),
    # Its first operand, but with the derivative of the second.
    Op("with_gradient_of", _BINARY, None, lambda d, a, b, y: (None, d)),

    # The other functions of the standard library.
    _function("std::exp2", _UNARY, lambda d, x, y: [d.times(_LN2 * y)], overflows=True),
    _function("std::log2", _UNARY, lambda d, x, y: [d.over(_LN2 * x)], overflows=True),
    _function("std::log10", _UNARY, lambda d, x, y: [d.over(_LN10 * x)], overflows=True),
    _function("std::sinh", _UNARY, lambda d, x, y: [d.times(x.cosh())], overflows=True),
    _function("std::cosh", _UNARY, lambda d, x, y: [d.times(x.sinh())], overflows=True),
    _function("std::cbrt", _UNARY, lambda d, x, y: [d.over(3 * y * y).steep()]),
    _function("std::erfc", _UNARY, lambda d, x, y: [d.times(-_ERF * (-x * x).exp())]),
    _function("std::tan", _UNARY, lambda d, x, y: [d.times(1 + y * y)]),
    _function("std::asin", _UNARY, lambda d, x, y: [d.over(((1 - x) * (1 + x)).sqrt()).steep()]),
    _function("std::acos", _UNARY, lambda d, x, y: [d.over(-((1 - x) * (1 + x)).sqrt()).steep()]),
    _function("std::atan", _UNARY, lambda d, x, y: [d.over(1 + x * x)], saturates=True),
    _function("std::atan2", _BINARY, _atan2, saturates=True),
    _function("std::asinh", _UNARY, lambda d, x, y: [d.over(x.hypot(1))]),
    _function("std::acosh", _UNARY,
              lambda d, x, y: [d.over((x - 1).sqrt() * (x + 1).sqrt()).steep()]),
    _function("std::atanh", _UNARY, lambda d, x, y: [d.over((1 - x) * (1 + x))]),
    _function("std::hypot", _BINARY, lambda d, a, b, y: (d.times(a.over(y)), d.times(b.over(y)))),
    _function("std::fma", "T T T -> T", lambda d, a, b, c, y: (d.scale(b), d.scale(a), d), cost=1),
    _function("std::fmod", _BINARY, lambda d, a, b, y: (d, -d.times(((a - y) / b).rint()))),
    _function("std::copysign", _BINARY,
              lambda d, a, b, y: (d.where(a.signbit().equals(b.signbit()), -d), None)),
    _function("std::fmax", _BINARY, _extremum(lambda a, b: (a > b) | b.isnan())),
    _function("std::fmin", _BINARY, _extremum(lambda a, b: (a < b) | b.isnan())),
    Op("std::max", _BINARY, Call("gradient::larger"), _extremum(lambda a, b: ~(a < b))),
    Op("std::min", _BINARY, Call("gradient::smaller"), _extremum(lambda a, b: ~(b < a))),
    *(_function(f"std::{name}", _UNARY, flat, cost=2)
      for name in ("floor", "ceil", "trunc", "round", "rint", "nearbyint")),
    *(_function(f"std::{name}", _TEST, flat, cost=2)
      for name in ("isnan", "isinf", "isfinite", "isnormal", "signbit")),
    # A derived kernel can compute these again, but they must not depend on a wanted input.
    *(_function(f"std::{name}", _UNARY) for name in ("lgamma", "tgamma", "logb")),
    *(_function(f"std::{name}", _BINARY) for name in ("remainder", "fdim", "nextafter")),
    # A forward kernel keeps these apart from those of mobula/math.h, whose last bits differ.
    *(Op(f"std::{name}", _UNARY, Call(f"std::{name}"), cost=25)
      for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")),
    Op("std::pow", _BINARY, Call("std::pow"), cost=25),

    # How many binary digits a number other than 0 has.
    _function("gradient::digits_of", "int64 -> int32", flat, cost=2,
              folds=[constants(lambda x: (x % 2**64).bit_length())]),
    Op("call", "... -> any", None, target=BlackBox, cost=200),

    # Random numbers. They are pure, so a derived kernel can draw them again.
    _draw("first_word", "-> uint32"),
    _draw("wide_bits", "-> uint64"),
    _draw("below", "uint64 -> uint64"),
    _draw("bernoulli", "float64 -> bool"),
    _draw("poisson", "float64 -> int64", cost=500),
    _draw("uniform<{type}>", "-> any"),
    _draw("normal<{type}>", "-> any"),
    _draw("exponential<{type}>", "-> any"),
    _draw("gamma", "float64 -> float64", _gamma, cost=500),
    _draw("beta", "float64 float64 -> float64", _beta, cost=1000),
    # The implicit derivative of a gamma draw's logarithm.
    _draw("gamma_log_slope", "float64 -> float64",
          "a draw of gamma() or beta() has only a first derivative", cost=2000),

    # The arithmetic of derivatives. Each is zero if its first operand, d, is known to be zero.
    # d * x.
    Op("scale", _BINARY, Symbol("*"), _product, folds=[zero_if_first, neutral(1)]),
    # d * x, but 0 if d is 0, even if x is infinite or NaN.
    _function("gradient::times", _BINARY, lambda d, a, b, y: (d.times(b), d.guarded(a)),
              folds=[zero_if_first, neutral(1)], cost=2),
    # d * x, but 0 if either is 0. Forward mode uses it for every product with a tangent.
    _function("gradient::guarded", _BINARY, _guarded, folds=[zero_if_any, neutral(1)], cost=3),
    # d / x, but 0 if d is 0.
    _function("gradient::over", _BINARY, lambda d, a, b, y: (d.over(b), -d.guarded(y).over(b)),
              folds=[zero_if_first], saturates=True, cost=9),
    # d / x, but 0 if d is 0 or x is infinite. It is put in after the last differentiation.
    _function("gradient::shrunk", _BINARY, folds=[zero_if_first], cost=10),
    # d. It marks a derivative that may be infinite where its function is finite.
    Op("steep", _UNARY, IDENTITY, lambda d, x, y: [d.steep()], folds=[zero_if_first]),

    # Checkpoints cut a loop into segments. mobula/gradient/segments.h describes these.
    *(_function(f"gradient::{name}", "int64 int64 -> int64", cost=2, is_safe=True)
      for name in ("shortest_segment", "segment_length", "segment_number")),
    # Its operand, which is seldom true.
    _function("gradient::rarely", "bool -> bool", folds=[constants(bool)], cost=0, is_safe=True),

    # Values that cannot be worked out. If a result needs one, the kernel is refused, and the target
    # is the reason. The second is d times such a value.
    Op("unknown", "-> any", None, target=str),
    Op("unknown_derivative", _UNARY, None, folds=[zero_if_first], target=str),

    # Memory. declare(size) begins its life, and a local memory starts as zeros.
    _acting(Memory, "declare", "int64 ->", _ORDERED),
    _acting(Memory, "load", "int64 -> T", _READS, "{target}[{0}]"),
    _acting(Memory, "store", "int64 T ->", _WRITES, "{target}[{0}] = {1}"),
    _acting(Memory, "add", "int64 T ->", _WRITES, "{target}[{0}] += {1}"),
    _acting(Memory, "atomic_add", "int64 T ->", _WRITES, "atomic_add({1}, &{target}[{0}])",
            cost=25),
    # An atomic_add whose result is kept. Only a forward kernel has it.
    _acting(Memory, "fetch_add", "int64 T -> T", _READS | _WRITES,
            "atomic_add({1}, &{target}[{0}])", cost=25),
    # compare_exchange(index, expected, value) is atomic too, and gives the element as it was.
    _acting(Memory, "compare_exchange", "int64 T T -> T", _READS | _WRITES,
            "mobula_detail::compare_exchange<{type}>(&{target}[{0}], {1}, {2})", cost=25),
    # passes/extremes.py makes these, for a derivative. They take no derivatives themselves.
    *(_acting(Memory, f"atomic_{name}", "int64 T ->", _WRITES, cost=4,
              text="gradient::join_atomically({target}[{0}], {1}, "
                   f"[](auto a, auto b) {{{{ return {expression}; }}}})")
      for name, expression in EXTREMES.items()),
    # passes/updates.py makes these, for a forward kernel. Other iterations of a parallel loop may
    # meet the first, and only the other members of a group the second.
    _acting(Memory, "shared_add", "int64 T ->", _WRITES, "{target}[{0}] += {1}"),
    _acting(Memory, "member_add", "int64 T ->", _WRITES, "{target}[{0}] += {1}"),
    # Each converts the element to the value's type, joins the two, and stores the result.
    *(_acting(Memory, name, "int64 any ->", _WRITES, cost=3) for name in JOINS),
    # This loads an element and sets it to zero.
    _acting(Memory, "take", "int64 -> T", _READS | _WRITES, "{take}({target}[{0}])"),
    # This lets a tape grow, so that it has at least so many elements.
    _acting(Memory, "reserve", "int64 ->", _ORDERED, "{target} = {storage}.reserve({0})"),
    # Whether an optional array was given.
    Op("is_present", "-> bool", Template("bool({target})"), target=Memory, is_safe=True),
    # Whether a thread's own part of an array is apart from that array.
    Op("is_copy", "-> bool", Template("{sums}.is_copy()"), target=Memory, is_safe=True),
    # Where an array starts, counted in elements. It tells whether two arrays are one.
    Op("address", "-> int64", Template("int64_t(uintptr_t({target}) / sizeof *{target})"),
       target=Memory, is_safe=True),
    _acting(Variable, "write", "T ->", _WRITES),
    _acting(Variable, "read", "-> T", _READS),

    # In a loop over a group's members, term(total, x) is x. It says that the statements after it
    # join x to that carried value, by an operator of the author's, which can also join two totals.
    Op("term", _BINARY, None, effects=_ORDERED),
    # In a scan, that operator ends at prefix(total), which is the new total. The terms must then be
    # joined in their order.
    Op("prefix", _UNARY, None, effects=_ORDERED),
    # A forward kernel keeps the group's other calls too. Each of these takes a carried value and a
    # term, and gives the new value. For "group_once", that is the term itself.
    *(Op(f"group_{name}", _BINARY, None, effects=_ORDERED)
      for name in ("sum", "max", "min", "once")),

    # A forward kernel may ask about its team.
    *(Op(name, "-> int32", Call(name), effects=_ORDERED)
      for name in ("get_thread_num", "get_num_threads")),
    Op("runs_on_gpu", "-> bool", Template("bool(MOBULA_ON_GPU)"), is_safe=True),
    # Only targets/threads.py makes these. They do not count as the author's asking.
    Op("thread", "-> int32", Template("{team}.id()"), is_safe=True),
    # The first of n iterations that this thread runs.
    Op("first_in_share", "int64 -> int64", Template("{team}.first_of({0})"), is_safe=True),
    Op("leads_group", "-> bool", Template("{team}.leads_group()"), is_safe=True),
    # All threads call one of these together, and each gets the join of their operands.
    *_joins("sum", "a + b", lambda d, x, y: [d.team_sum()]),
    *_joins("product", "a * b"),
    *_joins("and", "a & b"),
    *_joins("or", "a | b"),
    *_joins("xor", "a ^ b"),
    *(op for name in ("max", "min", "fmax", "fmin") for op in _joins(name, EXTREMES[name])),
    # This waits for all threads.
    Op("barrier", "->", Template("__syncthreads()"), effects=Effect.VISIBLE),
    # Only targets/launches.py makes these. mobula/gradient/launches.h explains them.
    *(Op(name, types, Call(f"gradient::{name}", "mobula/gradient/launches.h")) for name, types in
      {"first_phase": "-> int64", "phase_limit": "-> int64", "is_phase": "int64 -> bool"}.items()),
    _acting(NoneType, "end_phase", "->", Effect.VISIBLE, "gradient::end_phase()"),
    # Only targets/warps makes these, for the classes of mobula/gradient/rows.h.
    # Both take the rows' length. The first also takes a pack's width, and the second their count.
    _acting(NoneType, "begin_rows", "int64 int32 ->", Effect.VISIBLE,
            f"const gradient::RowTeam {ROW_TEAM}({{team}}, {{0}}, {{1}})"),
    _acting(NoneType, "begin_long_rows", "int64 int64 ->", Effect.VISIBLE,
            f"const auto {ROW_TEAM} = gradient::RowTeam::of_blocks({{team}}, {{0}}, {{1}})"),
    *(_acting(NoneType, name, f"-> {result}", _ORDERED, f"{ROW_TEAM}.{method}()")
      for name, (result, method) in ROW_QUERIES.items()),
    _acting(Memory, "load_pack", "int64 int32 -> any", _READS,
            "gradient::load_pack<{1}>(&{target}[{0}])"),
    Op("of_pack", "any int32 -> any", Template("{0}.items[{1}]"), is_safe=True),
    *map(_store_of_pack, PACK_WIDTHS),
    _acting(NoneType, "row_barrier", "->", Effect.VISIBLE, f"{ROW_TEAM}.wait()"),
    _acting(Memory, "begin_columns", "int64 ->", Effect.VISIBLE,
            f"const gradient::ColumnSums mobula_{{target}}({ROW_TEAM}, {{target}}, {{0}})"),
    _acting(Memory, "column_add", "int64 T ->", _WRITES, "mobula_{target}.add({0}, {1})"),
    _acting(Memory, "end_columns", "->", Effect.VISIBLE, "mobula_{target}.finish()"),
    # The first ends the kernel with an error, as a CHECK does. The operands are the values shown.
    _acting(Message, "fail", "... ->", Effect.VISIBLE),
    _acting(Message, "print", "... ->", Effect.VISIBLE),

    # What one thread of a CUDA kernel does. passes/blocks/ describes these. A GPU can run them.
    Op("launch", f"{'int64 ' * 7}->", None, effects=Effect.VISIBLE),
    Op("launch_number", "int32 -> int64", None),
    Op("exit", "->", None, effects=Effect.VISIBLE),
    _acting(NoneType, "block_barrier", "->", Effect.VISIBLE, "MOBULA_BLOCK_BARRIER()"),
    _acting(NoneType, "counting_barrier", "bool -> int32", Effect.VISIBLE,
            "__syncthreads_count({0})"),
    _acting(NoneType, "warp_barrier", "uint32 ->", Effect.VISIBLE, "__syncwarp({0})"),
    _acting(NoneType, "shuffle", "uint32 T int32 -> T", _ORDERED,
            "{type}(__shfl_sync({0}, acc_t<{type}>({1}), {2}))"),
    _acting(NoneType, "ballot", "uint32 bool -> uint32", _ORDERED, "__ballot_sync({0}, {1})"),
    _acting(NoneType, "active_lanes", "-> uint32", _ORDERED, "__activemask()"),
    # This ends the function that tests whether such a kernel stays in bounds.
    _acting(NoneType, "return", "bool ->", Effect.VISIBLE, "return {0}"),

    # These mark a loop for targets/lanes, whose marks.py describes them.
    *(Op(name, "bool bool bool ->", None, effects=Effect.VISIBLE, cost=0, check="mark")
      for name in ("in_lanes", "in_runs")),
    # What a call allows. mobula/team.h describes each.
    *(Op(name, "-> bool", Call(f"lanes::{name}", "mobula/lanes.h"), is_safe=True, cost=0)
      for name in ("arrays_are_apart", "may_reorder")),
    Op("team_size", "-> int32", Template("{team}.size()"), is_safe=True),
    # share_start(n, parts, k) is the first of n iterations that part k gets.
    Op("share_start", "int64 int64 int64 -> int64", Call("lanes::share_start", "mobula/lanes.h")),
    _of_lanes("lane_count", "-> int64", "lanes::kCount", is_safe=True),
    _of_lanes("lane", "-> int32", "lanes::numbers()", gives_vector=True),
    _of_lanes("first_lanes", "int64 -> bool", "lanes::first({0})", gives_vector=True),
    _of_lanes("any_lane", "bool -> bool", "lanes::any({vector[0]})", gives_vector=False),
    _of_lanes("lane_bits", "bool -> int32", "lanes::bits({vector[0]})", gives_vector=False),
    # Each gives one lane's number. The second costs more, but nothing where it is not run.
    _of_lanes("in_lane", "T int32 -> T", "{vector[0]}[{1}]", gives_vector=False),
    _of_lanes("in_rare_lane", "T int32 -> T", "lanes::at({vector[0]}, {1})", gives_vector=False),
    # This replaces one lane's number.
    _of_lanes("with_lane", "T int32 T -> T", "lanes::with({vector[0]}, {1}, {2})",
              gives_vector=True),
    # Each joins the numbers in all the lanes, as those with "team_" join the threads'.
    *(_of_lanes(f"lanes_{name}", _UNARY, f"lanes::{name}_of({{vector[0]}})", gives_vector=False)
      for name in ("sum", "product", "and", "or", "xor", "max", "min", "fmax", "fmin")),
    _of_lanes("by_constant", _BINARY, "lanes::quotient<{1}>({vector[0]})", gives_vector=True),
    # These take the first lane's index, and the step from each lane to the next.
    _lanes_access("load_lanes", "int64 int64 bool -> T",
                  "lanes::load<{1}>(&{target}[{0}]{mask})"),
    _lanes_access("store_lanes", "int64 int64 T bool ->",
                  "lanes::store<{1}>(&{target}[{0}], {vector[2]}{mask})"),
    # The same for all the fields of a record.
    *map(_store_of_fields, FIELD_COUNTS),
    # All lanes add to one element of a gradient. mobula/lanes/sums.h has the class.
    _lanes_access("add_lanes", "int64 T ->", "{wide}.add({0}, {vector[1]})"),
    # This may also read so many elements before and after each lane's own.
    _lanes_access("load_field", "int64 int64 int32 int32 bool -> T",
                  "lanes::load<{1}, {2}, {3}>(&{target}[{0}]{mask})"),
    # These take a step that only the call knows.
    _lanes_access("load_spaced", "uint32 uint32 bool -> T",
                  "lanes::load_spaced({target}, {0}, {1}{mask})"),
    _lanes_access("store_spaced", "uint32 uint32 T bool ->",
                  "lanes::store_spaced({target}, {0}, {1}, {vector[2]}{mask})"),
    # These take each lane's index. mobula/lanes/memory.h says when each is quick.
    *(_lanes_access(name, "int32 bool -> T",
                    f"lanes::{name}({{target}}, {{vector[0]}}{{mask}})")
      for name in ("gather", "gather_near", "gather_rising")),
    *(_lanes_access(name, "int32 T bool ->",
                    f"lanes::{name}({{target}}, {{vector[0]}}, {{vector[1]}}{{mask}})")
      for name in ("scatter", "scatter_near", "add_near")),
    # The first loads each lane's element along with the next one, and the second picks one of them.
    _lanes_access("gather_pairs", "int32 bool -> uint64",
                  "lanes::gather_pairs({target}, {vector[0]}{mask})"),
    _of_lanes("of_pairs", "uint64 int32 -> any", "lanes::of_pairs<{type}, {1}>({0})"),
    # This asks for the memory that lies well beyond an element, which need not exist.
    Op("prefetch", "int64 ->", Template("lanes::prefetch(&{target}[{0}])"), target=Memory,
       effects=Effect.VISIBLE, gives_vector=True),

    # Only the reader makes the rest, which passes/jumps.py and passes/addresses.py remove.
    _acting(Label, "jump", "->", Effect.VISIBLE),
    _acting(Region, "allocate", "->", _ORDERED),
    # The same for a region on the heap, with so many slots.
    _acting(Region, "allocate_slots", "int64 ->", _ORDERED),
    # The region may be seen as another type than its own.
    Op("reinterpret", "region ->", None, effects=_ORDERED),
    # An offset, divided by so many. passes/alignment.py sees to it that nothing is rounded away.
    Op("in_wider_slots", "int64 int64 -> int64", None, folds=[folding.whole_quotient]),
    # After this, any access to the region fails.
    Op("expire", "region ->", None, effects=_ORDERED),
    # These access memory through a pointer, which is a region and an offset.
    Op("load_at", "region int64 -> any", None, effects=_READS),
    *(Op(f"{name}_at", "region int64 any ->", None, effects=_WRITES)
      for name in ("store", "add", "atomic_add")),
    Op("fetch_add_at", "region int64 T -> T", None, effects=_READS | _WRITES),
    Op("compare_exchange_at", "region int64 T T -> T", None, effects=_READS | _WRITES),
)
# fmt: on


class _Table(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        raise LookupError(f"The operation '{name}' has no row in ops.py.")


OPS = _Table((op.name, op) for op in _ROWS)
REDUCTION_MARKS = ("term", "prefix", "group_sum", "group_max", "group_min", "group_once")
TEAM_JOINS = tuple(op.name for op in _ROWS if op.name.startswith("team_") and op.operand_types)
# What the operand of "launch_number" stands for. Each of the first four has three axes.
GRID_SIZE, BLOCK_SIZE, SHARED_BYTES, BLOCK_INDEX, THREAD_INDEX, THREAD_IN_BLOCK = 0, 3, 6, 7, 10, 13
LANE_MARKS = ("in_lanes", "in_runs")
# For each question about the team, the reason why a derivative cannot use the answer.
THREAD_QUERIES = {
    name: f"it shares out work with {name}(), and not with parfor"
    for name in ("get_thread_num", "get_num_threads")
}
COMPARISONS = tuple(op.name for op in _ROWS if op.types == _COMPARISON)
# Their terms have the accumulator's dtype, so a term is not rounded before it joins a 16-bit sum.
ADDITIONS = ("add", "atomic_add", "fetch_add", "shared_add", "member_add")
# For each kind of update, its family. Those of one family may come in any order.
ATOMIC_EXTREMES = tuple(f"atomic_{name}" for name in EXTREMES)
UPDATES = {name: name for name in (*JOINS, *ATOMIC_EXTREMES)}
UPDATES |= dict.fromkeys((*ADDITIONS, "update_+", "update_-"), "sum")
# The operations that read or write an element of a Memory.
READS = tuple(op.name for op in _ROWS if op.target is Memory and Effect.READS in op.effects)
WRITES = tuple(op.name for op in _ROWS if op.target is Memory and Effect.WRITES in op.effects)


def functions_in(namespace: str) -> set[str]:
    """The operations that are spelt as a function of their own name in this namespace."""
    return {op.name for op in _ROWS if op.spelling == Call(f"{namespace}::{op.name}")}


def is_pure(operation: str, target: Target) -> bool:
    """Whether an instruction's result depends only on its operands, and it does nothing else."""
    effects = OPS[operation].effects
    if effects is Effect.READS:
        return isinstance(target, Memory) and target.role is Role.INPUT
    return effects is Effect.NONE


def cannot_trap(x: Instruction) -> bool:
    """Whether it may run early, with its check left out, even if its operands are rubbish."""
    if x.operation in ("/", "%", "<<", ">>"):
        return (x.operands[1].constant or 0) > 0
    return OPS[x.operation].is_safe


def is_harmless(statement: Statement) -> bool:
    """Whether it may also run where the author's code would skip it.

    Work on floats may not, since its gradient there would be zero times whatever it had computed.
    """
    if not (isinstance(statement, Instruction) and statement.result):
        return False
    is_safe = OPS[statement.operation].is_safe and not isinstance(statement.target, Check)
    return is_safe and not statement.result.dtype.is_float
