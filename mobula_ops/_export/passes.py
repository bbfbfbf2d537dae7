"""Describes an operator as a host will call it: each pass, with a plan for each of its cases."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._build.toolchain import Settings
from .._build.wrapper import TemplateValue
from .._dtypes import DType
from .._errors import ArgumentValueError
from .._front_ends.declared.defaults import default_of
from .._front_ends.declared.forward import Case, Forward
from .._front_ends.declared.interface import Keyword
from .._front_ends.declared.kernel_record import DeclaredKernel
from .._kernels.deduction import resolve
from .._kernels.plan import Plan
from .._operators.record import Record

# Each choice of the optional inputs that are present has a plan of its own.
_MOST_OPTIONAL_INPUTS = 8


class Argument(NamedTuple):
    name: str
    is_optional: bool = False
    is_written: bool = False
    # In a backward pass: its place among the inputs, the outputs and the outputs' gradients. A
    # result has that of its input.
    position: int = 0


class Parameter(NamedTuple):
    name: str
    is_optional: bool
    is_real: bool


class Pass(NamedTuple):
    name: str
    # A sentence for the header.
    purpose: str
    forward: Forward
    hidden_outputs: int
    # The operator's inputs come first.
    arguments: Sequence[Argument]
    results: Sequence[Argument]
    parameters: Sequence[Parameter]
    # Each has one argument and one result for each of those above, or else None.
    plans: Mapping[Case, Plan]

    @property
    def is_backward(self) -> bool:
        return any(y.is_optional for y in self.results)

    @property
    def list_of_cases(self) -> str:
        """For the error that a call gets if it is none of them."""
        lines = []
        for case in self.plans:
            inputs = zip(self.arguments, case.dtypes, strict=False)
            parts = [f"{x.name} {dtype}" for x, dtype in inputs if dtype]
            parts += [f"{name} = {value}" for name, value in self.templates(case).items()]
            lines.append(f"\n  {', '.join(parts)}")
        return "".join(lines)

    def templates(self, case: Case) -> dict[str, int]:
        """The integer template arguments that a call must have to be of this case."""
        keywords = self.forward.interface.keywords
        given = dict((*case.fixed, *case.lengths))
        return {k: x for k, x in given.items() if k in keywords and keywords[k].is_template}

    def default(self, name: str, case: Case) -> Any:
        known = self.forward.deduce(case)[1] | dict(case.lengths)
        return default_of(self.forward.kernel, self.forward.interface.keywords[name])(known)


def forward_pass(
    record: Record, declared: DeclaredKernel, specialisations: Sequence[Sequence[TemplateValue]]
) -> Pass:
    """It serves the calls that run these specialisations of the operator's kernel."""
    forward, interface = declared.forward, declared.forward.interface
    _refuse_unsuitable(record.name, forward)
    cases = dict.fromkeys(x for y in specialisations for x in _cases(record.name, forward, y))
    if not cases:
        raise ArgumentValueError("use --run with a script that calls it.")
    new = [k for k in range(len(interface.outputs)) if k not in interface.aliases]
    plans = {x: forward.plan(x) for x in cases}
    return Pass(
        record.name,
        f"{record.name}: {' '.join(interface.shapes.text.split())}",
        forward,
        record.hidden_outputs,
        [
            Argument(x.name, x.name in interface.optional, k in interface.aliases.values())
            for k, x in enumerate(interface.inputs)
        ],
        [Argument(y.name) for y in interface.new_outputs],
        [_parameter(x, forward, [*cases]) for x in interface.parameters.values() if x.type],
        {x: _with_only(y, range(len(y.arguments)), new) for x, y in plans.items()},
    )


def backward_pass(
    record: Record, declared: DeclaredKernel, forward: Pass, settings: Settings
) -> Pass | None:
    """It takes the inputs, and those outputs and gradients of outputs that some case reads."""
    rules, plans = declared.derived or declared.backward, {}
    for case, plan in forward.plans.items():
        inputs = zip(record.inputs, case.dtypes, strict=True)
        wanted = tuple(bool(x.has_gradient and dtype and dtype.is_float) for x, dtype in inputs)
        visible = plan.results[: len(plan.results) - record.hidden_outputs]
        if rules and any(wanted) and any(y and y.dtype.is_float for y in visible):
            plans[case] = rules.general_plan(case, record.hidden_outputs, wanted, settings)
    if not plans:
        return None
    outputs, count = [y.name for y in declared.forward.interface.outputs], len(forward.arguments)
    arguments = [*forward.arguments, *map(Argument, (*outputs, *(f"d_{y}" for y in outputs)))]
    read = {k for plan in plans.values() for k, x in enumerate(plan.arguments) if x}
    taken = sorted({*range(count), *read})
    given = sorted({k for plan in plans.values() for k, x in enumerate(plan.results) if x})
    return forward._replace(
        name=f"{forward.name}_backward",
        purpose=f"The gradients of {forward.name}'s inputs.",
        arguments=[arguments[k]._replace(position=k) for k in taken],
        results=[Argument(f"d_{arguments[k].name}", True, position=k) for k in given],
        plans={case: _with_only(plan, taken, given) for case, plan in plans.items()},
    )


def _with_only(plan: Plan, arguments: Sequence[int], results: Sequence[int]) -> Plan:
    return dataclasses.replace(
        plan,
        arguments=[plan.arguments[k] for k in arguments],
        results=[plan.results[k] for k in results],
    )


def _refuse_unsuitable(name: str, forward: Forward) -> None:
    interface = forward.interface
    if not (name.isascii() and name.isidentifier()):
        raise ArgumentValueError("its name must be one that C allows.")
    if len(interface.optional) > _MOST_OPTIONAL_INPUTS:
        raise ArgumentValueError(f"it has over {_MOST_OPTIONAL_INPUTS} optional inputs.")
    for x in interface.parameters.values():
        if not (x.type or x.default):
            raise ArgumentValueError(f"a host cannot choose the type {x.name}. Give it a default.")


def _cases(name: str, forward: Forward, values: Sequence[TemplateValue]) -> Iterator[Case]:
    interface, signature = forward.interface, forward.interface.kernel
    chosen = {t.name: x for t, x in zip(signature.templates, values, strict=True) if x is not None}
    parameters = [x for x in interface.parameters.values() if x.type]
    if any(x.is_template and x.name not in chosen for x in parameters):
        return  # The same specialisation is also listed with its defaults filled in.
    found = resolve(signature, [None] * len(signature.parameters), (*chosen.items(),)).dtypes
    dtypes = {p.name: x for p, x in zip(signature.parameters, found, strict=True)}
    # A plan does not depend on the value of a length, unless that is a template argument.
    fixed = tuple(
        (x.name, chosen.get(x.name, 0))
        for x in parameters
        if x.is_template or x.name in interface.shaping
    )
    lengths = tuple((k, x) for k, x in chosen.items() if k in interface.lengths)
    choices = (
        (dtypes[x.name], None) if x.name in interface.optional else (dtypes[x.name],)
        for x in interface.inputs
    )
    for given in itertools.product(*choices):
        yield Case(name, given, fixed, lengths)


def _parameter(keyword: Keyword, forward: Forward, cases: Sequence[Case]) -> Parameter:
    def is_real(case: Case) -> bool:
        kind = keyword.type
        dtype = kind and (kind.dtype or forward.deduce(case)[1].get(kind.template or ""))
        return not isinstance(dtype, DType) or dtype.is_float

    return Parameter(keyword.name, keyword.default is not None, any(map(is_real, cases)))
