"""An operator as a host will call it: its passes, each with a plan for each kind of call."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._kernels.plan import Buffer, Launch, Plan
from .._operators.record import Record
from .spelling import Scope

# What follows an operator's name in that of its backward pass.
BACKWARD = "_backward"


class Argument(NamedTuple):
    name: str
    is_optional: bool = False
    is_written: bool = False


class Parameter(NamedTuple):
    name: str
    is_optional: bool
    is_real: bool


class Branch(NamedTuple):
    """A plan, and the C++ that chooses it and gives it its values."""

    # The calls that it serves, for the error that any other gets.
    title: str
    backend: str
    tests: Sequence[str]
    # It has one argument and one result for each of its pass's, or else None.
    plan: Plan
    scope: Scope
    # An expression for each of the plan's numbers, by the name that the caller knows.
    numbers: Mapping[str, str]
    # The lengths that are template arguments.
    constants: Mapping[str, int] = {}
    # The statements that come before the plan's.
    start: Sequence[str] = ()


class Pass(NamedTuple):
    name: str
    # A sentence for the header.
    purpose: str
    # The operator's inputs come first.
    arguments: Sequence[Argument]
    input_count: int
    results: Sequence[Argument]
    parameters: Sequence[Parameter]
    # The statements that check the inputs and work out the lengths.
    start: Sequence[str]
    # The first whose tests hold is taken.
    branches: Sequence[Branch]
    is_backward: bool = False

    @property
    def list_of_cases(self) -> str:
        titles = (x.title + ", on a GPU" * (x.backend != "cpu") for x in self.branches)
        return "".join(f"\n  {title}" for title in dict.fromkeys(titles))


class Operator(NamedTuple):
    record: Record
    forward: Pass
    backward: Pass | None
    # The names of all its outputs. One that is written in place has that of its input.
    outputs: Sequence[str]
    gradient_prefix: str
    # The body of the package's function that gives the shapes and the dtypes of the new outputs.
    results_in_python: Sequence[str]
    # For a formula, the positions of the inputs whose dtype is that of the result.
    floats: Sequence[int] = ()

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def passes(self) -> list[Pass]:
        return [x for x in (self.forward, self.backward) if x]

    def with_backward(self, branches: Sequence[Branch]) -> Operator:
        """Each plan is one for `Record.plan_backward`.

        The pass takes the inputs, and those outputs and gradients of outputs that some plan reads.
        """
        if not branches:
            return self
        forward, prefix = self.forward, self.gradient_prefix
        names = [*self.outputs, *(prefix + y for y in self.outputs)]
        arguments, count = [*forward.arguments, *map(Argument, names)], forward.input_count
        plans = [x.plan for x in branches]
        taken = sorted({*range(count), *(k for plan in plans for k in _arguments_read(plan))})
        given = sorted({k for plan in plans for k, x in enumerate(plan.results) if x})
        results = [Argument(prefix + arguments[k].name, is_optional=True) for k in given]
        present = (
            f"call.require_for_gradient({result}, {k});"
            for result, k in enumerate(given)
            if arguments[k].is_optional
        )
        backward = forward._replace(
            name=self.name + BACKWARD,
            purpose=f"The gradients of {self.name}'s inputs.",
            arguments=[arguments[k] for k in taken],
            results=results,
            start=[*forward.start, *present],
            branches=[x._replace(plan=with_only(x.plan, taken, given)) for x in branches],
            is_backward=True,
        )
        return self._replace(backward=backward)


def with_only(plan: Plan, arguments: Sequence[int], results: Sequence[int]) -> Plan:
    return dataclasses.replace(
        plan,
        arguments=[plan.arguments[k] for k in arguments],
        results=[plan.results[k] for k in results],
    )


def _arguments_read(plan: Plan) -> list[int]:
    operands = (
        x for step in plan.steps for x in (step.arguments if isinstance(step, Launch) else step)
    )
    names = {x.name for x in operands if isinstance(x, Buffer)}
    return [k for k, x in enumerate(plan.arguments) if x and x.name in names]
