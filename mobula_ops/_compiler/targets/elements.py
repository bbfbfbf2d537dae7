"""Turns a formula's function, which gives one element, into a loop over a block of elements."""

from __future__ import annotations

from dataclasses import replace

from ..._dtypes import BOOL, INT32, INT64, DType
from ..._source.signature import Form, Parameter, Type
from ..analysis.dependence import Dependence
from ..building import Builder
from ..ir import (
    Binding,
    Instruction,
    Loop,
    Memory,
    Program,
    Range,
    Role,
    Value,
    constant,
    instructions,
    replaced,
)
from ..passes.simplifying import simplified
from ..request import ElementArrays, Place
from .lanes.legality import Legality
from .lanes.marks import new_mark


def loop_over_elements(program: Program, arrays: ElementArrays, place: Place) -> Program:
    """The new parameters are a count, the old numbers or their arrays, the gradients, and `y`.

    That is the result, or with gradients it is the result's own gradient.
    """
    code, count, counter = Builder(), Value(INT32, "count"), Value(INT32, "i")
    code.place = place
    bindings = [_binding(count.name, count)]

    def array(name: str, dtype: DType, role: Role) -> Memory:
        bindings.append(_binding(name, memory := Memory(name, dtype, role)))
        code.emit("declare", code.cast(count, INT64), target=memory)
        return memory

    inputs: dict[Value, Memory] = {}
    for binding, dtype in zip(program.bindings, arrays.inputs, strict=False):
        if dtype:
            inputs[binding.numbers[0]] = array(binding.parameter.name, dtype, Role.CONST)
        else:
            bindings.append(binding)
    results = [x.memory for x in program.bindings if x.memory]
    pairs = zip(results, arrays.gradients, strict=False)
    gradients = [array(x.name, dtype, Role.RESULT) for x, dtype in pairs]
    y = array("y", arrays.result, Role.CONST if gradients else Role.RESULT)

    with code.block() as body:
        index = code.cast(counter, INT64)
        for number, memory in inputs.items():
            element = code.compute("load", index, target=memory)
            code.statements.append(Instruction("cast", (element,), number, None, place))
        values = {x: code.variable(x.dtype) for x in results}
        changes = {
            x: [replace(x, operation="write", operands=x.operands[1:], target=values[x.memory])]
            * (x.operation == "store")
            for x in instructions(program.body)
            if x.target in values
        }
        code.statements += replaced(program.body, changes)
        for variable, memory in zip(values.values(), gradients or [y], strict=True):
            value = code.read(variable)
            if gradients:
                d = code.cast(code.compute("load", index, target=y), value.dtype)
                # Adding 0 turns a negative zero into a positive one.
                value = code.compute("+", code.compute("guarded", value, d), constant(0, d.dtype))
            code.emit("store", index, code.cast(value, memory.dtype), target=memory)
    code.statements.append(Loop(body, place, Range(counter, constant(0, INT32), count)))
    numbers = tuple(x for binding in bindings for x in binding.numbers)
    return Program(numbers, frozenset(), simplified(code.statements), bindings=tuple(bindings))


def _binding(name: str, item: Value | Memory) -> Binding:
    if isinstance(item, Memory):
        return Binding(Parameter(name, Type(Form.POINTER, item.dtype.cpp)), item, ())
    return Binding(Parameter(name, Type(Form.NUMBER, item.dtype.cpp)), None, (item,))


def mark_elements(program: Program) -> Program:
    """Even the shortest block runs in lanes, so that no element's last bits depend on its place."""
    loop = next(x for x in program.body if isinstance(x, Loop))
    if Legality(program.body, Dependence(program)).obstacle(loop, is_trusted=True, scratch=()):
        return program
    mark = new_mark(constant(True, BOOL), loop.place, has_short_arrays=True)
    first = loop.body.statements[0]
    return replace(program, body=replaced(program.body, {first: [mark, first]}))
