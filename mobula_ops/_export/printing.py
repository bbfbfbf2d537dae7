"""Writes a pass's checks and plans as C++, for the classes of templates/export/call.h."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import config
from .._build.wrapper import TemplateValue
from .._dtypes import INT64, DType
from .._front_ends.declared.forward import Case
from .._kernels.binding import ABSENT
from .._kernels.deduction import Kind, resolve
from .._kernels.kernel import Kernel
from .._kernels.native import as_launch, clearing
from .._kernels.plan import Allocation, Buffer, Copy, Launch, Number, Operand, Plan, RequireZeros
from .._kernels.scalars import OVERFLOW, UNDERFLOW
from .._kernels.shapes import ArrayShape, Length
from .._kernels.slots import HEADER, SlotLayout
from .._source.facts import Facts
from .._source.signature import Form, Parameter
from .._source.text import string_literal as quoted
from .passes import Pass

# The functions of templates/export/lengths.h.
_OPERATIONS = {
    **{"+": "sum", "-": "difference", "*": "product", "//": "quotient", "%": "modulo"},
    **{"negative": "negative", "min": "smaller", "max": "larger"},
}


class Linked(NamedTuple):
    # The name of its exported::Kernel.
    name: str
    facts: Facts


# Puts a specialisation of a kernel into the library.
Link = Callable[[Kernel, tuple[TemplateValue, ...]], Linked]


def constant_of(dtype: DType | None) -> str:
    return f"MOBULA_{dtype.name.upper()}" if dtype else "kAbsent"


def body_of(exported: Pass, link: Link) -> list[str]:
    """The lines of its `Pass::run`."""
    lengths = _Lengths(exported)
    lines = [*lengths.settling()]
    for case, plan in exported.plans.items():
        printer = _PlanPrinter(exported, case, plan, lengths, link)
        lines += [f"if ({printer.condition()}) {{", *(f"  {x}" for x in printer.lines()), "}"]
    return [*lines, "return false;"]


def _number(value: float) -> str:
    """A C++ expression of the type Number."""
    return f"Number({_real(value) if isinstance(value, float) else _integer(value)})"


def _real(value: float) -> str:
    return value.hex().replace("inf", "double(INFINITY)").replace("nan", "double(NAN)")


def _integer(value: float) -> str:
    """C++ has no literal for the lowest one."""
    return "INT64_MIN" if value == INT64.lowest else f"int64_t({int(value)})"


def _slot(number: str, name: str, dtype: DType, is_count: bool = False) -> str:
    if dtype.is_float:
        return f"{number}.real({quoted(name)}, {_real(UNDERFLOW[dtype])}, {_real(OVERFLOW[dtype])})"
    limits = 0 if is_count else dtype.lowest, min(dtype.highest, INT64.highest)
    return f"{number}.integer({quoted(name)}, {', '.join(map(_integer, limits))})"


class _Lengths:
    """Prints what `Checks.settle` does, and the expressions that follow from it."""

    def __init__(self, exported: Pass) -> None:
        self._pass, self._interface = exported, exported.forward.interface
        self._names = {x: f"length{k}" for k, x in enumerate(sorted(self._interface.lengths))}

    def of(self, length: Length) -> str:
        if length.operation:
            return f"{_OPERATIONS[length.operation]}({', '.join(map(self.of, length.operands))})"
        return f"{self._names[length.text]}.value" if length.is_name else f"int64_t({length.text})"

    def shape_of(self, array: ArrayShape) -> str:
        parts = (
            f"{self._names[x.text]}.axes" if k == array.star else self._natural(x, x.text)
            for k, x in enumerate(array.lengths)
        )
        return f"Shape::of({', '.join(parts)})"

    def parameter(self, name: str) -> str:
        return f"call.numbers[{[x.name for x in self._pass.parameters].index(name)}]"

    def settling(self) -> Iterator[str]:
        interface, names = self._interface, self._names
        defaults = self._pass.forward.default_lengths()
        yield from (f"Length {x};" for x in names.values())
        for name in interface.shaping:
            number = self.parameter(name)
            number += f".or_else({_number(defaults[name])})" if name in defaults else ""
            yield f"{names[name]}.offer({_slot(number, name, INT64)});"
        yield from self._for_each_input(self._reading_star)
        yield from self._for_each_input(self._reading_axes)
        yield from (f"{names[x]}.offer({defaults[x]});" for x in interface.fallbacks)
        for name, _, length in interface.shapes.definitions:
            yield f"{names[name]}.offer({self._natural(length, f'{name} = {length.text}')});"
        yield from self._for_each_input(self._checking)

    def _natural(self, length: Length, subject: str) -> str:
        return f"natural({self.of(length)}, {quoted(f'the length {subject}')})"

    def _for_each_input(self, lines: Callable[[ArrayShape], Iterator[str]]) -> Iterator[str]:
        for k, array in enumerate(self._interface.inputs):
            yield f"if (const Array& x = call.arrays[{k}]) {{ {' '.join(lines(array))} }}"

    def _reading_star(self, array: ArrayShape) -> Iterator[str]:
        has_star, names = array.star is not None, f"{quoted(array.name)}, {quoted(str(array))}"
        rank = len(array.lengths) - has_star
        yield f"x.require_rank({rank}, {int(has_star)}, {names});"
        if array.star is not None:
            name = self._names[array.lengths[array.star].text]
            yield f"{name}.offer(x.shape, {array.star}, {rank - array.star});"

    def _reading_axes(self, array: ArrayShape) -> Iterator[str]:
        defined = {x.name for x in self._interface.shapes.definitions}
        for k, axis in enumerate(array.lengths):
            if axis.is_name and k != array.star and axis.text not in defined:
                yield f"{self._names[axis.text]}.offer(x.shape, {array.position_of(k)});"

    def _checking(self, array: ArrayShape) -> Iterator[str]:
        yield f"x.require(x.dtype, {self.shape_of(array)}, {quoted(str(array))});"


class _PlanPrinter:
    def __init__(self, exported: Pass, case: Case, plan: Plan, lengths: _Lengths, link: Link):
        self._pass, self._case, self._plan = exported, case, plan
        self._lengths, self._link = lengths, link
        buffers = [*filter(None, plan.arguments), *(x.buffer for x in plan.allocations)]
        self._names = {x.name: f"array{k}" for k, x in enumerate(buffers)}

    def condition(self) -> str:
        tests = [
            f"call.arrays[{k}].dtype == {constant_of(x)}" for k, x in enumerate(self._case.dtypes)
        ]
        for name, value in self._pass.templates(self._case).items():
            if name in self._pass.forward.interface.lengths:
                tests.append(f"{self._lengths.of(Length(name, 0))} == {value}")
            else:
                tests.append(f"{_slot(self._with_default(name), name, INT64)} == {value}")
        return " && ".join(tests) or "true"

    def lines(self) -> Iterator[str]:
        plan = self._plan
        for k, (x, argument) in enumerate(zip(plan.arguments, self._pass.arguments, strict=True)):
            if x:
                checked = f"call.arrays[{k}].require({self._form(x)}, {quoted(argument.name)})"
                yield f"const Array& {self._names[x.name]} = {checked};"
        for k, (y, result) in enumerate(zip(plan.results, self._pass.results, strict=True)):
            if not y:
                yield f'if (call.wants({k})) fail("this call has no ", {quoted(result.name)}, ".");'
        for buffer, _ in plan.allocations:
            yield f"const Array {self._names[buffer.name]} = {self._allocation(buffer)};"
        yield from map(self._clearing, plan.allocations)
        for step in plan.steps:
            if isinstance(step, RequireZeros):
                yield f"{self._names[step.buffer.name]}.require_zeros({quoted(step.message)});"
            elif isinstance(step, Copy):
                yield f"if ({self._names[step.target.name]}) {self._launch(as_launch(step))}"
            else:
                yield self._launch(step)
        yield "return true;"

    def _form(self, buffer: Buffer) -> str:
        return f"{constant_of(buffer.dtype)}, {self._lengths.shape_of(buffer.shape)}"

    def _allocation(self, buffer: Buffer) -> str:
        """A gradient that is not wanted is absent, if the kernel allows that."""
        plan, own = self._plan, f"call.scratch({self._form(buffer)})"
        copies = [x.target for x in plan.steps if isinstance(x, Copy) and x.source == buffer]
        k = next((k for k, y in enumerate(plan.results) if y in (buffer, *copies)), None)
        if k is None:
            return own
        wanted = f"call.result({k}, {self._form(buffer)})" if buffer in plan.results else own
        if not self._pass.results[k].is_optional:
            return wanted
        is_needed = any(
            x == buffer and not parameter.accepts_none
            for step in plan.steps
            if isinstance(step, Launch)
            for parameter, x in zip(step.kernel._signature.parameters, step.arguments, strict=True)
        )
        return f"call.wants({k}) ? {wanted} : {own if is_needed else 'Array()'}"

    def _clearing(self, allocation: Allocation) -> str:
        buffer, zeroed_unless = allocation
        if not any(zeroed_unless.names()) and zeroed_unless.value({}):
            return ""
        test = f"{self._names[buffer.name]} && {self._lengths.of(zeroed_unless)} == 0"
        return f"if ({test}) {self._launch(clearing(buffer))}"

    def _launch(self, launch: Launch) -> str:
        signature, lengths = launch.kernel._signature, dict(self._case.lengths)
        pairs = [*zip(signature.parameters, launch.arguments, strict=True)]
        known = ((t.name, launch.templates.get(t.name)) for t in signature.templates)
        choices = tuple(
            (name, x.value(lengths) if isinstance(x, Length) else x)
            for name, x in known
            if x is not None
        )
        resolved = resolve(signature, [_kind(x) for _, x in pairs], choices)
        name, facts = self._link(launch.kernel, resolved.values)
        resolved = resolved.with_wide_numbers(signature, facts.widened)
        layout = SlotLayout(signature, resolved)
        slots: list[Any] = [0] * layout.count
        slots[: len(HEADER)] = 0, 0, 0, 0, config.MIN_PARALLEL_WORK, 0
        for k, ((parameter, x), dtype) in enumerate(zip(pairs, resolved.dtypes, strict=True)):
            if x is None or x is ABSENT:
                continue
            if isinstance(x, Buffer):
                is_given, values = self._names[x.name], self._array_slots(x, parameter)
                if k in layout.sizes:
                    slots[layout.sizes[k]] = self._lengths.of(x.shape.size)
            else:
                is_given = self._number(x, launch.kernel)
                is_count = k == 0 and signature.is_kernel and facts.counts_threads
                values = [_slot(is_given, parameter.name, dtype or INT64, is_count)]
            layout.put(slots, k, *values, is_given=f"bool({is_given})")
        return f"call.launch({name}, {{{', '.join(map(str, slots))}}});"

    def _array_slots(self, buffer: Buffer, parameter: Parameter) -> Sequence[Any]:
        axes = () if parameter.type.form is Form.POINTER else buffer.shape.lengths
        return [f"{self._names[buffer.name]}.address()", *map(self._lengths.of, axes)]

    def _number(self, operand: Operand, kernel: Kernel) -> str:
        if isinstance(operand, Length):
            return f"Number({self._lengths.of(operand)})"
        if not isinstance(operand, Number):
            return _number(operand)
        name = self._pass.forward.interface.numbers[operand.position]
        # Only the forward kernel is sure to have the defaults of the operator.
        is_forward = kernel is self._pass.forward.kernel
        return self._lengths.parameter(name) if is_forward else self._with_default(name)

    def _with_default(self, name: str) -> str:
        number = self._lengths.parameter(name)
        if self._pass.forward.interface.keywords[name].default is None:
            return number
        return f"{number}.or_else({_number(self._pass.default(name, self._case))})"


def _kind(operand: Operand) -> Kind:
    """No type is left for a number to settle. See `_refuse_unsuitable`."""
    return (operand.dtype, len(operand.shape.lengths)) if isinstance(operand, Buffer) else None
