"""Makes the objects for a forward kernel's parameters.

Nothing is known of the arguments but their C++ types. Any pointer may be null, any two arrays may
overlap, and each array's lengths are numbers of their own.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._dtypes import INT64, UINT64
from ..._source.signature import Form, Parameter
from ..ir import Binding, Memory, Program, Role, Value
from ..request import ForwardSubject
from .context import Reader
from .emitter import Address
from .layouts import Layout
from .tree import Node


def bind(
    reader: Reader, subject: ForwardSubject, layouts: Sequence[Layout], kernel: Node
) -> tuple[Program, list[Address]]:
    """Gives a program with no body yet, and the objects."""
    bindings, objects = [], []
    for parameter, layout, node in zip(subject.parameters, layouts, kernel.arguments, strict=True):
        objects.append(reader.ir.allocate(layout, parameter.name))
        binding = _binding(reader, parameter, layout, objects[-1], subject.is_formula)
        bindings.append(binding._replace(is_restricted=node.type.is_restrict_qualified()))
    numbers = tuple(x for binding in bindings for x in binding.numbers)
    lengths = frozenset(x for binding in bindings if binding.memory for x in binding.numbers)
    return Program(numbers, lengths, [], bindings=tuple(bindings)), objects


def _binding(
    reader: Reader, parameter: Parameter, layout: Layout, address: Address, is_formula: bool
) -> Binding:
    ir, name, kind = reader.ir, parameter.name, parameter.type
    if kind.reference == "&":  # All the threads would share it.
        ir.refuse(f"the parameter '{name}' is a reference that is not const")
    if layout.is_complex:
        parts = tuple(Value(dtype, name) for dtype in layout.slots)
        for k, part in enumerate(parts):
            ir.store(ir.moved(address, k), part)
        return Binding(parameter, None, parts)
    if kind.form in (Form.NUMBER, Form.RANDOM):
        number = Value(layout.slots[0] if kind.form is Form.NUMBER else UINT64, name)
        ir.store(address, number)
        return Binding(parameter, None, (number,), is_widened=layout.is_widened)
    if kind.form not in (Form.POINTER, Form.VIEW):
        ir.refuse(f"the parameter '{name}' does not point to numbers")
    if parameter.default and not parameter.accepts_none:
        ir.refuse(f"the parameter '{name}' defaults to an array whose size is not known")
    pointer = reader.layout.parts_of(layout)[0].layout if layout.is_view else layout
    element, role = reader.layout(pointer.element), Role.CONST if kind.const else Role.RESULT
    memory = Memory(name, element.stored, role, parameter.accepts_none)
    memory.is_complex = element.is_complex
    lengths = tuple(Value(INT64) for _ in range(layout.rank if layout.is_view else not is_formula))
    ir.store(address, ir.argument(memory, ir.product(lengths)))
    for axis, length in enumerate(lengths if layout.is_view else ()):
        ir.store(ir.moved(address, 2 + axis), length)
    return Binding(parameter, memory, lengths)
