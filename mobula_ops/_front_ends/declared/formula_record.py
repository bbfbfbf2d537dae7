"""The record of a formula."""

from __future__ import annotations

import functools
import inspect
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..._compiler.request import prefix_for
from ..._dtypes import DTYPES, FLOAT32, DType
from ..._errors import ArgumentTypeError, ArgumentValueError, summary
from ..._kernels.binding import ABSENT
from ..._kernels.introspection import Text
from ..._memory.protocol import Shape
from ..._operators import exported
from ..._operators.arguments import is_number
from ..._operators.record import Context, DTypes, Input, Record, Shapes, Values
from ..._source.source import Source
from ..classes.inherited import Declared
from ..declarations import Declarations
from . import formula_derivatives as derivatives
from . import planning
from .formula import Formula
from .formula_complex import or_complex
from .formula_plans import runner

_P = inspect.Parameter


class Options(NamedTuple):
    """The keywords of `elementwise` that do not change the compiled code."""

    keep_layout: bool
    autocast: bool


class DeclaredFormula(Declared):
    def __init__(self, source: Source, options: Options) -> None:
        self.formula, self.options = Formula(source), options
        signature = self._cpp = self.formula.signature
        self.name = signature.name
        self.doc = f"{signature}, element by element.\n\n{source.text.strip()}"
        names = self.formula.names
        # Only an export gives the result a name.
        self.output = "y" + "_" * next(
            k for k in range(len(names) + 1) if "y" + "_" * k not in names
        )
        self.gradient_prefix = prefix_for(0, [*names, self.output], names)
        self.declarations = {"autocast": options.autocast, "saves_outputs": False}
        try:
            inputs = [_P(x, _P.POSITIONAL_OR_KEYWORD, default=None) for x in self.formula.names]
        except ValueError as error:
            raise ArgumentValueError(f"{signature.place}: {error} in Python. Rename it.") from None
        self.methods = {"forward": inspect.Signature(inputs)}
        self.signature = inspect.Signature(
            [
                p.replace(default=p.empty if ours.default is None else Text(ours.default))
                for p, ours in zip(inputs, signature.parameters, strict=True)
            ]
        )

    def __reduce__(self) -> Any:
        """cloudpickle stores this with a class that derives from the operator."""
        return DeclaredFormula, (self.formula.source, self.options)

    def build(self, declarations: Declarations) -> Record:
        def rule(name: str, function: Any, first: Any) -> Any:
            return or_complex(self.formula, name, functools.partial(function, first))

        plan = rule("plan_forward", runner, self.formula)
        record = Record(
            name=declarations.name,
            inputs=tuple(Input(name, is_optional=True) for name in self.formula.names),
            output_count=1,
            start=self._start,
            infer_shapes=self._infer_shapes,
            infer_dtypes=self._infer_dtypes,
            forward=functools.partial(planning.forward, plan),
            backward=planning.backward,
            plan_forward=plan,
            plan_backward=rule("plan_backward", runner, self.formula),
            differentiable_backward=rule("differentiable_backward", derivatives.backward, self),
            tangents=rule("tangents", derivatives.tangents, self),
            batch=functools.partial(derivatives.batch, self),
            for_export=self._for_export,
            stops_gradient=self.formula.stops_gradient,
            may_write_inputs=False,
            may_be_random=False,
            is_repeatable=True,
            is_pointwise=True,
            keeps_layout=self.options.keep_layout,
            takes_numbers=True,
        )
        return declarations.applied_to(record)

    def _start(self, call: Context) -> object:
        """The call's numbers have ABSENT for each parameter that was not given a number."""
        numbers, names = dict(call.parameters.kwargs), self.formula.names
        if call.parameters.args:
            raise self._error(f"numbers must be given by name here. It is {self._cpp}.")
        fixed = tuple(numbers.pop(derivatives.ORDER, ())), numbers.pop(derivatives.DTYPE, None)
        for name, value in numbers.items():
            if name not in names:
                raise self._error(f"there is no parameter '{name}'. It is {self._cpp}.")
            if value is not None and not is_number(value):
                raise self._error(f"'{name}' must be a number here, not {summary(value)}.")
        call.values = Values(fixed, [ABSENT if x is None else x for x in map(numbers.get, names)])
        return SimpleNamespace()

    def _for_export(self, call: Context) -> exported.ExportedCall:
        name, names = call.record.name, self.formula.names
        if any(x and x.dtype.is_complex for x in getattr(call, "inputs", ())):
            raise exported.refusal(name, "an export's formulas take no complex arrays")
        if call.values.fixed[0]:
            raise exported.refusal(name, "an export has no forward mode and no second derivatives")
        numbers = (x.item() if isinstance(x, np.generic) else x for x in call.values.numbers)
        given = {k: x for k, x in zip(names, numbers, strict=True) if x is not ABSENT}
        return exported.ExportedCall(name, names, [self.output], self.gradient_prefix, given)

    def _infer_shapes(self, call: Context, given: Shapes) -> list[Shape]:
        shapes = {}
        for k, parameter in enumerate(self._cpp.parameters):
            shape, number = given[k] if k < len(given) else None, call.values.numbers[k]
            if shape is None and number is ABSENT and parameter.default is None:
                raise self._error(
                    f"no argument for parameter '{parameter.name}'. It is {self._cpp}."
                )
            if shape is not None:
                if number is not ABSENT:
                    raise self._error(f"parameter '{parameter.name}' was given twice.")
                shapes[parameter.name] = shape
        result: list[Any] = [1] * max(map(len, shapes.values()), default=0)
        for shape in shapes.values():
            for d, length in enumerate(shape, len(result) - len(shape)):
                if result[d] == 1:
                    result[d] = length
                elif length != 1 and length != result[d]:
                    listed = " and ".join(f"'{name}' {tuple(s)}" for name, s in shapes.items())
                    raise ArgumentValueError(
                        f"{self.name}(): the shapes of {listed} do not broadcast."
                    )
        return [tuple(result)]

    def _infer_dtypes(self, call: Context, given: DTypes, count: int) -> list[DType]:
        if chosen := call.values.fixed[1]:
            return [DTYPES[chosen]]
        common: tuple[str, DType] | None = None
        for parameter, dtype in zip(self._cpp.parameters, given, strict=False):
            if not dtype:
                continue
            subject, declared = f"'{parameter.name}' is {dtype}", parameter.type.dtype
            if declared is None and not dtype.is_float:
                raise self._error(f"{subject}, but must be floating-point. Convert it.")
            common = common or (None if declared else (parameter.name, dtype))
            if declared is None and common and dtype.part is not common[1].part:
                raise self._error(
                    f"{subject}, but '{common[0]}' is {common[1]}. Convert one of them."
                )
            if declared and declared.is_float:
                raise self._error(
                    f"`{parameter}` takes only a number. For an array, give it the template's type."
                )
            if declared and dtype is not declared:
                raise self._error(f"{subject}, but `{parameter}` needs {declared}. Convert it.")
        complexes = (x for x in given if x and x.is_complex)
        return [next(complexes, common[1] if common else FLOAT32)]

    def _error(self, reason: str) -> ArgumentTypeError:
        return ArgumentTypeError(f"{self.name}(): {reason}")
