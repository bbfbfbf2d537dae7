"""Describes an operator that `from_kernel` has made. It has a branch for each `Case`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from .._build.toolchain import Settings
from .._build.wrapper import TemplateValue
from .._dtypes import DType
from .._errors import ArgumentValueError
from .._front_ends.declared.defaults import default_of
from .._front_ends.declared.forward import Case
from .._front_ends.declared.interface import Keyword
from .._front_ends.declared.kernel_record import DeclaredKernel
from .._kernels.deduction import resolve
from .._kernels.plan import Plan
from .._operators.record import Record
from .passes import Argument, Branch, Operator, Parameter, Pass, with_only
from .signatures import Signature
from .spelling import constant_of, number, slot

# Each choice of the optional inputs that are present has a plan of its own.
_MOST_OPTIONAL_INPUTS = 8


class KernelOperator:
    def __init__(
        self,
        record: Record,
        declared: DeclaredKernel,
        specialisations: Mapping[Settings, Sequence[Sequence[TemplateValue]]],
    ) -> None:
        """On each kind of device, it serves the calls that run those specialisations."""
        self._record, self._declared, self._forward = record, declared, declared.forward
        interface = self._interface = declared.forward.interface
        self._keywords = {x.name: x for x in interface.parameters.values() if x.type}
        self._refuse_unsuitable()
        self._signature = Signature(record.name, self._forward, [*self._keywords])
        self._cases = {
            (settings, case): None
            for settings, rows in specialisations.items()
            for case in itertools.chain(*map(self._cases_of, rows))
        }
        if not self._cases:
            raise ArgumentValueError("use --run with a script that calls it.")

    def forward(self) -> Operator:
        name, interface = self._record.name, self._interface
        new = [k for k in range(len(interface.outputs)) if k not in interface.aliases]
        branches, dtypes = [], {}
        for settings, case in self._cases:
            plan = with_only(self._forward.plan(case), range(len(case.dtypes)), new)
            # The forward kernel has the defaults in its own text.
            numbers = {x: self._given(x) for x in interface.numbers}
            branches.append(self._branch(settings, case, plan, numbers))
            dtypes[tuple(x and x.name for x in case.dtypes)] = [
                y.dtype.name for y in plan.results if y
            ]
        defaults = ", ".join(f"{k} = {x.default}" for k, x in self._keywords.items() if x.default)
        purpose = f"{name}: {interface.shapes.text}." + f" By default, {defaults}." * bool(defaults)
        forward = Pass(
            name,
            " ".join(purpose.split()),
            [
                Argument(x.name, x.name in interface.optional, k in interface.aliases.values())
                for k, x in enumerate(interface.inputs)
            ],
            len(interface.inputs),
            [Argument(y.name) for y in interface.new_outputs],
            [*map(self._parameter, self._keywords.values())],
            [*self._signature.in_cpp()],
            branches,
        )
        results = f"return [*zip(shapes, _dtypes_for({name!r}, inputs, {dtypes}))]"
        outputs, prefix = [y.name for y in interface.outputs], self._declared.gradient_prefix
        in_python = [*self._signature.in_python(), results]
        return Operator(self._record, forward, None, outputs, prefix, in_python)

    def backward_branches(self) -> Iterator[Branch]:
        rules, hidden = (
            self._declared.derived or self._declared.backward,
            self._record.hidden_outputs,
        )
        for settings, case in self._cases:
            inputs = zip(self._record.inputs, case.dtypes, strict=True)
            wanted = tuple(bool(x.has_gradient and dtype and dtype.is_float) for x, dtype in inputs)
            outputs = self._forward.plan(case).results
            visible = outputs[: len(outputs) - hidden]
            if rules and any(wanted) and any(y and y.dtype.is_float for y in visible):
                plan = rules.general_plan(case, hidden, wanted, settings)
                numbers = {x: self._with_default(x, case) for x in self._interface.numbers}
                yield self._branch(settings, case, plan, numbers)

    def _refuse_unsuitable(self) -> None:
        if len(self._interface.optional) > _MOST_OPTIONAL_INPUTS:
            raise ArgumentValueError(f"it has over {_MOST_OPTIONAL_INPUTS} optional inputs.")
        for x in self._interface.parameters.values():
            if not (x.type or x.default):
                raise ArgumentValueError(
                    f"a host cannot choose the type {x.name}. Give it a default."
                )

    def _cases_of(self, values: Sequence[TemplateValue]) -> Iterator[Case]:
        interface, signature = self._interface, self._interface.kernel
        chosen = {
            t.name: x for t, x in zip(signature.templates, values, strict=True) if x is not None
        }
        if any(x.is_template and name not in chosen for name, x in self._keywords.items()):
            return  # The same specialisation is also listed with its defaults filled in.
        found = resolve(signature, [None] * len(signature.parameters), (*chosen.items(),)).dtypes
        dtypes = {p.name: x for p, x in zip(signature.parameters, found, strict=True)}
        # A plan does not depend on the value of a length, unless that is a template argument.
        fixed = tuple(
            (name, chosen.get(name, 0))
            for name, x in self._keywords.items()
            if x.is_template or name in interface.shaping
        )
        lengths = tuple((k, x) for k, x in chosen.items() if k in interface.lengths)
        choices = (
            (dtypes[x.name], None) if x.name in interface.optional else (dtypes[x.name],)
            for x in interface.inputs
        )
        for given in itertools.product(*choices):
            yield Case(self._record.name, given, fixed, lengths)

    def _branch(
        self, settings: Settings, case: Case, plan: Plan, numbers: dict[str, str]
    ) -> Branch:
        scope, keywords = self._signature.scope, self._interface.keywords
        tests = [f"call.arrays[{k}].dtype == {constant_of(x)}" for k, x in enumerate(case.dtypes)]
        inputs = zip(self._interface.inputs, case.dtypes, strict=True)
        title = [f"{x.name} {dtype}" for x, dtype in inputs if dtype]
        for name, value in dict((*case.fixed, *case.lengths)).items():
            if name in keywords and keywords[name].is_template:
                given = scope.values.get(name) or slot(self._with_default(name, case), name)
                tests.append(f"{given} == {value}")
                title.append(f"{name} = {value}")
        constants = dict(case.lengths)
        return Branch(", ".join(title), settings.backend, tests, plan, scope, numbers, constants)

    def _parameter(self, keyword: Keyword) -> Parameter:
        def is_real(case: Case) -> bool:
            kind = keyword.type
            dtype = kind and (kind.dtype or self._forward.deduce(case)[1].get(kind.template or ""))
            return not isinstance(dtype, DType) or dtype.is_float

        has_default = keyword.default is not None
        return Parameter(keyword.name, has_default, any(is_real(case) for _, case in self._cases))

    def _given(self, name: str) -> str:
        return f"call.numbers[{[*self._keywords].index(name)}]"

    def _with_default(self, name: str, case: Case) -> str:
        keyword = self._keywords[name]
        if keyword.default is None:
            return self._given(name)
        known = self._forward.deduce(case)[1] | dict(case.lengths)
        default = default_of(self._forward.kernel, keyword)(known)
        if default.imag:
            raise ArgumentValueError(f"the default of '{name}' is not a real number.")
        return f"{self._given(name)}.or_else({number(default.real)})"
