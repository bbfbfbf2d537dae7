"""Describes a formula's operator.

A formula has a kernel for each way of passing its parameters, and those are too many to build. So
an export has the ones that a script has used, then the commonest, and last one that takes anything.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .._build.request import may_repeat
from .._build.wrapper import TemplateValue
from .._dtypes import FLOAT32, DType
from .._errors import ArgumentValueError
from .._front_ends.declared.formula_plans import RESULT, Case, plan_of
from .._front_ends.declared.formula_record import DeclaredFormula
from .._kernels.unit import Units
from .._operators.record import Record
from .passes import Argument, Branch, Operator, Parameter, Pass
from .spelling import Scope, constant_of

# The ranks of the kernel for most calls that broadcast, and of that for all the others.
_USUAL_RANK, _HIGHEST_RANK = 4, 16
# templates/export/broadcast.h has a bit for each.
_MOST_PARAMETERS = 64


class _Variant(NamedTuple):
    dtype: DType
    rank: int
    # See `Formula.kernel`.
    forms: tuple[str, ...]
    # The positions of the gradients that a backward pass gives. None stands for all.
    wanted: tuple[int, ...] | None = None


class FormulaOperator:
    def __init__(
        self,
        record: Record,
        declared: DeclaredFormula,
        backends: Sequence[str],
        dtypes: Sequence[DType],
        used: Collection[tuple[Units, Sequence[TemplateValue]]],
    ) -> None:
        """`used` has the source and the template arguments of each kernel that a script has run."""
        self._record, self._declared, self._backends = record, declared, backends
        self._formula, self._parameters = declared.formula, declared.formula.signature.parameters
        if len(self._parameters) > _MOST_PARAMETERS:
            raise ArgumentValueError(f"it has over {_MOST_PARAMETERS} parameters.")
        self._floats = [k for k, x in enumerate(self._parameters) if x.type.template]
        self._used = [*self._variants_in(used)]
        self._dtypes = [x for x in {*dtypes, *(x.dtype for x in self._used)} if x.kind == "float"]
        self._dtypes.sort(key=str)
        if not self._dtypes:
            raise ArgumentValueError("a formula needs a floating-point dtype among --dtypes.")

    def forward(self) -> Operator:
        name, parameters, output = self._record.name, self._parameters, self._declared.output
        start = ["Broadcast loop(call);"]
        start += [
            f"loop.require_one({k}, {int(x.default is not None)});"
            for k, x in enumerate(parameters)
        ]
        forward = Pass(
            name,
            f"{name}: {self._formula.signature}, element by element.",
            [Argument(x.name, is_optional=True) for x in parameters],
            len(parameters),
            [Argument(output)],
            [
                Parameter(x.name, True, not x.type.dtype or x.type.dtype.is_float)
                for x in parameters
            ],
            start,
            [*self._branches([x for x in self._used if not x.wanted], is_backward=False)],
        )
        in_python = [f"return _broadcast(inputs, {self._floats}, tools)"]
        prefix = self._declared.gradient_prefix
        return Operator(self._record, forward, None, [output], prefix, in_python, self._floats)

    def backward_branches(self) -> Iterator[Branch]:
        if self._floats:
            used = sorted((x for x in self._used if x.wanted), key=lambda x: len(x.wanted or ()))
            yield from self._branches(used, is_backward=True)

    def _variants_in(
        self, used: Collection[tuple[Units, Sequence[TemplateValue]]]
    ) -> Iterator[_Variant]:
        """Those for a higher derivative, and so those with mixed dtypes, are left out."""
        for (rank, forms, order, wanted), kernel in self._formula.kernels.items():
            for units, values in used:
                is_plain = not order and all(" " not in form for form in forms)
                if units is kernel._units and is_plain and isinstance(values[0], DType):
                    yield _Variant(values[0], rank, forms, wanted)

    def _usual(self, dtype: DType) -> Iterator[_Variant]:
        """The first floating-point parameter is taken to have the result's shape."""
        parameters, first = self._parameters, next(iter(self._floats), None)
        count = len(parameters)

        def with_first_whole(others: Sequence[str]) -> tuple[str, ...]:
            return tuple("whole" if k == first else form for k, form in enumerate(others))

        plain = [
            "default" if x.default else "whole" if x.type.template else "number" for x in parameters
        ]
        if first is not None:
            yield _Variant(dtype, 1, with_first_whole(plain))
            yield _Variant(dtype, 1, with_first_whole(["number"] * count))
        if count > 1 and first is not None:
            yield _Variant(dtype, _USUAL_RANK, with_first_whole(["any"] * count))
        if count > 1 or first is None:
            yield _Variant(dtype, _HIGHEST_RANK, ("any",) * count)

    def _branches(self, used: list[_Variant], is_backward: bool) -> Iterator[Branch]:
        empty = [_Variant(x, 0, ("any",) * len(self._parameters)) for x in self._dtypes]
        usual = [y for x in self._dtypes for y in self._usual(x)]
        variants = (self._settled(x, is_backward) for x in (*empty, *used, *usual))
        for variant in dict.fromkeys(variants):
            yield from (self._branch(variant, backend, is_backward) for backend in self._backends)

    def _settled(self, variant: _Variant, is_backward: bool) -> _Variant:
        arrays = tuple(k for k in self._floats if self._dtype_of(k, variant))
        return variant._replace(wanted=variant.wanted or arrays if is_backward else ())

    def _dtype_of(self, k: int, variant: _Variant) -> DType | None:
        """That of the parameter's array. A `float` or a `double` takes only a number."""
        form, own = variant.forms[k], self._parameters[k].type.dtype
        if (form != "whole" and not may_repeat(form)) or (own and own.is_float):
            return None
        return own or variant.dtype

    def _branch(self, variant: _Variant, backend: str, is_backward: bool) -> Branch:
        count, rank = len(self._parameters), variant.rank
        dtypes = tuple(self._dtype_of(k, variant) for k in range(count))
        wanted = tuple(k in (variant.wanted or ()) for k in range(count)) if is_backward else None
        plan = plan_of(self._formula, Case(dtypes, variant.dtype, rank, variant.forms, (), wanted))
        tests = [f"loop.fits({rank})" if rank else "loop.result.size() == 0"]
        tests += [self._test(k, form, dtypes[k]) for k, form in enumerate(variant.forms)]
        if variant.dtype is not FLOAT32:  # That is the result's dtype if no array decides.
            tests.append(
                f"({' || '.join(['false', *(f'call.arrays[{k}]' for k in self._floats)])})"
            )
        if wanted:
            tests += [f"!call.wants({j})" for j, k in enumerate(self._floats) if not wanted[k]]
        numbers = {x.name: f"call.numbers[{k}]" for k, x in enumerate(self._parameters)}
        start = [f"loop.lay_out({rank});"] if rank else []
        title = f"floats that are all {variant.dtype}"
        return Branch(title, backend, tests, plan, self._scope(variant), numbers, {}, start)

    def _test(self, k: int, form: str, dtype: DType | None) -> str:
        array, given = f"call.arrays[{k}]", f"call.numbers[{k}]"
        has_dtype = f"{array}.dtype == {constant_of(dtype)}"
        return {
            "whole": f"{has_dtype} && loop.is_whole({k})",
            "repeated": has_dtype,
            "any": f"(!{array} || {has_dtype})",
            "number": f"bool({given})",
            "two": f"{given}.equals(2)",
            "default": f"!{array} && !{given}",
        }[form]

    def _scope(self, variant: _Variant) -> Scope:
        """It has the names that formula_plans.py makes up."""
        axes = {x.name: f"call.arrays[{k}].shape" for k, x in enumerate(self._parameters)}
        axes[RESULT] = "loop.result"
        values = {name: f"{shape}.size()" for name, shape in axes.items()}
        values |= {".axis": "int64_t(loop.axis)", ".tasks": "loop.tasks"}
        values[".threads"] = f"loop.threads({variant.dtype.numpy.itemsize})"
        values |= {f".length{d}": f"loop.length({d})" for d in range(variant.rank)}
        for k, x in enumerate(self._parameters):
            values |= {f"{x.name}.{part}": f"loop.{part}({k})" for part in ("mask", "copies")}
            values[f"{x.name}.has_number"] = f"int64_t(bool(call.numbers[{k}]))"
        return Scope(values, axes)
