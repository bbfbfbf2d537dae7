"""Writes a pass's plans as C++, for the classes of templates/export/call.h."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .._build.wrapper import TemplateValue
from .._compiler.request import ARENA
from .._dtypes import INT64, UINT64
from .._kernels.binding import ABSENT
from .._kernels.deduction import Kind, Resolved, resolve
from .._kernels.kernel import Kernel
from .._kernels.native import as_launch, clearing
from .._kernels.plan import Allocation, Buffer, Copy, Launch, Number, Operand, RequireZeros
from .._kernels.shapes import Length
from .._kernels.slots import SlotLayout
from .._source.facts import Facts
from .._source.signature import Form, Parameter
from .._source.text import string_literal as quoted
from .passes import Branch, Pass
from .spelling import constant_of, number, slot

_, _ARENA_SIZE, _, _IS_LAST_TRY = ARENA


class Needed(NamedTuple):
    """A specialisation that a plan launches."""

    kernel: Kernel
    values: tuple[TemplateValue, ...]
    backend: str


class Linked(NamedTuple):
    # Its position among the library's kernels.
    number: int
    facts: Facts


def kernels_of(branch: Branch) -> list[Needed]:
    plan = branch.plan
    launches = [clearing(x.buffer) for x in plan.allocations if _may_be_zeroed(x)]
    launches += [as_launch(x) for x in plan.steps if not isinstance(x, RequireZeros)]
    return [Needed(x.kernel, _resolved(x, branch).values, branch.backend) for x in launches]


def body_of(exported: Pass, link: Callable[[Needed], Linked]) -> list[str]:
    """The lines of its `Pass::run`."""
    lines = [*exported.start]
    for branch in exported.branches:
        tests = [f"{'!' * (branch.backend == 'cpu')}call.is_on_gpu()", *branch.tests]
        body = _PlanPrinter(exported, branch, link).lines()
        lines += [f"if ({' && '.join(tests)}) {{", *(f"  {x}" for x in body), "}"]
    return [*lines, "return false;"]


class _PlanPrinter:
    def __init__(self, exported: Pass, branch: Branch, link: Callable[[Needed], Linked]) -> None:
        self._pass, self._branch, self._plan, self._link = exported, branch, branch.plan, link
        buffers = [*filter(None, self._plan.arguments), *(x.buffer for x in self._plan.allocations)]
        self._names = {x.name: f"array{k}" for k, x in enumerate(buffers)}
        # On a GPU, these may set the length of a tape.
        values = {
            Number(k).length.text: slot(x, "a count") for k, x in enumerate(branch.numbers.values())
        }
        values |= {_ARENA_SIZE: "arena.size", _IS_LAST_TRY: "int64_t(arena.is_last_try)"}
        self._scope = branch.scope.with_values(values)

    def lines(self) -> Iterator[str]:
        plan, exported = self._plan, self._pass
        yield from self._branch.start
        for k, (x, argument) in enumerate(zip(plan.arguments, exported.arguments, strict=True)):
            if x:  # The pass has checked the inputs already.
                check = f".require({self._form(x)}, {quoted(argument.name)})"
                given = f"call.arrays[{k}]{check * (k >= exported.input_count)}"
                yield f"const Array& {self._names[x.name]} = {given};"
        for k, (y, result) in enumerate(zip(plan.results, exported.results, strict=True)):
            if not y:
                yield f'if (call.wants({k})) fail("this call has no ", {quoted(result.name)}, ".");'
        if plan.counters:
            yield from (
                "static Arena::Memory words_for_each = 1;",
                "Arena arena(call, words_for_each);",
            )
        for buffer, _ in plan.allocations:
            yield f"const Array {self._names[buffer.name]} = {self._allocation(buffer)};"
        for buffer, zeroed_unless in filter(_may_be_zeroed, plan.allocations):
            test = f"{self._names[buffer.name]} && {self._scope.length(zeroed_unless)} == 0"
            yield f"if ({test}) {self._launch(clearing(buffer))}"
        for step in plan.steps:
            if isinstance(step, RequireZeros):
                array = self._names[step.buffer.name]
                yield f"call.require_zeros({array}, {quoted(step.message)});"
            elif isinstance(step, Copy):
                yield f"if ({self._names[step.target.name]}) {self._launch(as_launch(step))}"
            else:
                yield self._launch(as_launch(step))
        yield from (f"arena.check({self._names[x.name]});" for x in plan.counters)
        yield "return true;"

    def _form(self, buffer: Buffer) -> str:
        return f"{constant_of(buffer.dtype)}, {self._scope.shape(buffer.shape)}"

    def _allocation(self, buffer: Buffer) -> str:
        """A gradient that is not wanted is absent, if the kernel allows that."""
        plan, own = self._plan, f"call.scratch({self._form(buffer)})"
        copies = [x.target for x in plan.steps if isinstance(x, Copy) and x.source == buffer]
        k = next((k for k, y in enumerate(plan.results) if y in (buffer, *copies)), None)
        if k is None:
            return own
        wanted = f"call.result({k}, {self._form(buffer)})" if buffer in plan.results else own
        if not self._pass.is_backward:
            return wanted
        is_needed = any(
            x == buffer and not parameter.accepts_none
            for step in plan.steps
            if isinstance(step, Launch)
            for parameter, x in zip(step.kernel._signature.parameters, step.arguments, strict=True)
        )
        return f"call.wants({k}) ? {wanted} : {own if is_needed else 'Array()'}"

    def _launch(self, launch: Launch) -> str:
        signature, resolved = launch.kernel._signature, _resolved(launch, self._branch)
        kernel, facts = self._link(Needed(launch.kernel, resolved.values, self._branch.backend))
        resolved = resolved.with_wide_numbers(signature, facts.widened)
        layout = SlotLayout(signature, resolved)
        slots: list[Any] = [0] * layout.count
        given = zip(signature.parameters, launch.arguments, resolved.dtypes, strict=True)
        for k, (parameter, x, dtype) in enumerate(given):
            if x is None or x is ABSENT:
                continue
            if isinstance(x, Buffer):
                is_given, values = self._names[x.name], self._array_slots(x, parameter)
                if k in layout.sizes:
                    slots[layout.sizes[k]] = self._scope.length(x.shape.size)
            elif isinstance(x, Length) and dtype in (INT64, UINT64) and k > 0:
                is_given, values = "true", [self._scope.length(x)]
            else:
                name, is_given = self._number(x, parameter.name)
                is_count = k == 0 and signature.is_kernel and facts.counts_threads
                values = [slot(is_given, name, dtype or INT64, is_count)]
            layout.put(slots, k, *values, is_given=f"bool({is_given})")
        return f"call.launch({kernel}, {{{', '.join(map(str, slots))}}});"

    def _array_slots(self, buffer: Buffer, parameter: Parameter) -> Sequence[Any]:
        axes = () if parameter.type.form is Form.POINTER else buffer.shape.lengths
        return [f"{self._names[buffer.name]}.address()", *map(self._scope.length, axes)]

    def _number(self, operand: Operand, parameter: str) -> tuple[str, str]:
        """What an error calls it, and its expression."""
        if isinstance(operand, Number):
            return [*self._branch.numbers.items()][operand.position]
        if isinstance(operand, Length):
            return parameter, f"Number({self._scope.length(operand)})"
        return parameter, number(operand)


def _may_be_zeroed(allocation: Allocation) -> bool:
    return any(allocation.zeroed_unless.names()) or not allocation.zeroed_unless.value({})


def _resolved(launch: Launch, branch: Branch) -> Resolved:
    signature = launch.kernel._signature
    known = ((t.name, launch.templates.get(t.name)) for t in signature.templates)
    choices = tuple(
        (name, x.value(branch.constants) if isinstance(x, Length) else x)
        for name, x in known
        if x is not None
    )
    return resolve(signature, [*map(_kind, launch.arguments)], choices)


def _kind(operand: Operand) -> Kind:
    """No type is left for a number to settle, since a host cannot choose one."""
    return (operand.dtype, len(operand.shape.lengths)) if isinstance(operand, Buffer) else None
