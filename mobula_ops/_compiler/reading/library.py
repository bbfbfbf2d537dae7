"""Reads the calls of our own functions and the standard library's that are not simply inlined."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT64, DType
from ..derivatives import DRAWS, FLAT, RULES
from ..ir import Value, constant
from ..spelling import IN_MOBULA_MATH, type_name
from .calls import Calls
from .layouts import Layout
from .objects import Address
from .tree import Node

_TESTS = ("isnan", "isinf", "isfinite", "isnormal", "signbit")
# These can be computed again in the backward kernel, but must not depend on a wanted input.
_WITHOUT_DERIVATIVES = ("lgamma", "tgamma", "remainder", "fdim", "logb", "nextafter")
_ROUNDING = {"lround": "round", "llround": "round", "lrint": "rint", "llrint": "rint"}
_OF_C = {
    *(name for name in (*RULES, *FLAT) if name.isalnum()),
    *(*_TESTS, *_WITHOUT_DERIVATIVES, *_ROUNDING, "fabs"),
} - {"sum", "scale", "times", "guarded", "over", "steep", "cast", "select", "negative"}
_CASTS_OF_REFERENCES = ("move", "forward", "as_const")

_Result = tuple[Any, bool]


class Library(Calls):
    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self._is_in_parfor = False
        # The expression whose address was last asked for.
        self._addressed: Node | None = None

    def address(self, node: Node) -> Address:
        self._addressed = node
        return super().address(node)

    def known_call(
        self, function: Node, node: Node, this: Address | None, arguments: Sequence[Node]
    ) -> _Result | None:
        name, path = function.name, function.path
        if path[:1] == ("mobula_ops",):
            if this and (layout := self.layout(function.parent.type)).is_view:
                return self._view_method(name, this, layout, arguments)
            if path[-1] == "Float16":
                return self._float16_method(function, node, this, arguments)
            if path[-1] == "math" and (name in IN_MOBULA_MATH or name == "stop_gradient"):
                return self._function(name, node, arguments), False
            if path[-1] == "random_draws":
                return self._draw(name, node, arguments), False
            return self._of_toolkit(function, node, arguments)
        if this and self.layout(function.parent.type).is_struct_named("std", "array"):
            return self._array_method(function, this, arguments)
        if path[:1] == ("std",) and not this and (found := self._of_std(name, node, arguments)):
            return found
        return None if this or path[1:] else self._of_c(name, node, arguments)

    def _values(self, arguments: Sequence[Node]) -> list[Any]:
        return self.in_any_order([functools.partial(self.value, x) for x in arguments])

    def _function(self, name: str, node: Node, arguments: Sequence[Node]) -> Value:
        """A function that computes in its result's type, or in float if that has 16 bits."""
        dtype, values = self.layout(node.type).slots[0], self._values(arguments)
        self.visit(node)
        wide = dtype.accumulator
        if name in (*_TESTS, *_ROUNDING):
            wide = values[0].dtype.accumulator if values[0].dtype.is_float else FLOAT64
        operands = [self.cast(value, wide) for value in values]
        if name == "clamp":  # At a bound, x keeps its whole gradient.
            x, low, high = operands
            below_high = self.compute("select", self.compute("<", high, x), high, x)
            result = self.compute("select", self.compute("<", x, low), low, below_high)
        elif name == "hypot":  # It takes two or three operands.
            result = functools.reduce(functools.partial(self.compute, name), operands)
        elif name == "abs" and wide.kind == "uint":
            result = operands[0]
        else:
            operation = _ROUNDING.get(name, name)
            result = self.emit(operation, *operands, dtype=BOOL if name in _TESTS else wide)
        return self.cast(result, dtype)

    def _draw(self, name: str, node: Node, arguments: Sequence[Node]) -> Value:
        """A function of random/draws.h. It is pure, so the backward kernel can call it again."""
        dtype, values = self.layout(node.type).slots[0], self._values(arguments)
        self.visit(node)
        # A draw with no parameter is a template, for the type of its result.
        suffix = f"<{type_name(dtype)}>" if dtype.is_float and len(values) == 3 else ""
        return self.emit(DRAWS + name + suffix, *values, dtype=dtype)  # type: ignore[no-any-return]

    def _of_toolkit(self, function: Node, node: Node, arguments: Sequence[Node]) -> _Result | None:
        """The functions that plain/parallel.h only declares, and a few more."""
        name = function.name
        if name == "atomic_add":
            value, address = self._values(arguments)
            self.emit("atomic_add_at", *address, value)
            reason = "it uses the result of atomic_add, which depends on the threads' timing"
            return self.emit("unknown", dtype=value.dtype, target=reason), False
        if name in ("get_thread_num", "get_num_threads"):
            reason = f"it shares out work with {name}(), and not with parfor"
            return self.emit("unknown", dtype=self.layout(node.type).slots[0], target=reason), False
        if name == "add_in_any_order":
            values = self._values(arguments)
            return self.compute("sum" if values[0].dtype.is_float else "+", *values), False
        if name in ("__syncthreads", "mobula_syncthreads"):
            if self._is_in_parfor:
                self.refuse("it has a barrier inside a parfor")
            return self.emit("barrier"), False
        if name in ("count_for", "as_count"):
            # Its checks are for a forward pass, and would hide the count from proofs.
            return self.as_count(self.value(arguments[0]), self.layout(node.type).slots[0]), False
        if name == "for_each_index":
            return self._parfor(function, arguments)
        if name in ("Reduce", "new_array"):
            self.refuse(f"it calls {name}")
        return None

    def _parfor(self, function: Node, arguments: Sequence[Node]) -> _Result:
        """`for_each_index(n, body)` has the body of one iteration, with n in place of the index."""
        index, body = self.pass_arguments(function, arguments)
        layout = self.layout(arguments[0].type)
        stop, was_inside = self.load(index, layout), self._is_in_parfor
        self._is_in_parfor = True
        with self.counted(stop, is_parallel=not was_inside) as counter:
            self.inline(function, None, [self.temporary(counter, layout), body])
        self._is_in_parfor = was_inside
        return None, False

    def _view_method(
        self, name: str, view: Address, layout: Layout, arguments: Sequence[Node]
    ) -> _Result | None:
        """A View's slots are its pointer, and then its lengths."""
        if name not in ("shape", "size", "operator()"):
            return None
        pointer, rank = self.parts_of(layout)[0][1], layout.size - 2
        if layout.declaration and layout.declaration.type.spelling.endswith(", 0>"):
            rank = 0  # It still has one slot for a length, since C++ has no empty arrays.
        values = [self.cast(x, INT64) for x in self._values(arguments)]

        def length(axis: Value | int) -> Value:
            return self.load_slot(self.moved(self.moved(view, 2), axis), INT64)

        if name == "shape":
            count = constant(max(rank, 1), INT64)
            return length(self.compute("%", self.compute("+", values[0], count), count)), False
        if name == "size":
            return self.product(map(length, range(rank))), False
        offset = constant(0, INT64)
        for axis, index in enumerate(values):
            size = length(axis)
            row_start = self.compute("*", offset, size)
            offset = self.compute("+", row_start, self.compute("index", index, size))
        return self.element(self.load(view, pointer), offset, self.layout(pointer.element)), True

    def _array_method(
        self, function: Node, array: Address, arguments: Sequence[Node]
    ) -> _Result | None:
        """The methods of std::array that cannot be inlined."""
        if function.name not in ("at", "fill"):
            return None
        items = self.parts_of(self.layout(function.parent.type))[0][1]
        item = self.layout(items.element)
        if function.name == "at":
            return self.element(array, self.value(arguments[0]), item), True
        (value,) = self.pass_arguments(function, arguments)
        with self.counted(constant(items.size // item.size, INT64)) as counter:
            self.copy_object(self.element(array, counter, item), value, item)
        return None, False

    def _float16_method(
        self, function: Node, node: Node, this: Address | None, arguments: Sequence[Node]
    ) -> _Result:
        layout = self.layout(function.parent.type)
        if this is None:
            return self._from_bits(self.value(arguments[0]), layout.slots[0]), False
        if function.name == "operator=":
            self.unsupported(node)
        value = self.cast(self.load(this, layout), FLOAT32)
        value = self.compute("negative", value) if function.name == "operator-" else value
        return self.cast(value, self.layout(node.type).slots[0]), False

    def _from_bits(self, bits: Value, dtype: DType) -> Value:
        """numeric_limits makes its constants in this way."""
        if bits.constant is None:
            self.refuse("it makes a number from its bits")
        pattern = np.uint32(bits.constant << 16) if dtype is BFLOAT16 else np.uint16(bits.constant)
        return constant(float(pattern.view(f"f{pattern.itemsize}")), dtype)

    def _of_std(self, name: str, node: Node, arguments: Sequence[Node]) -> _Result | None:
        if name in _CASTS_OF_REFERENCES and len(arguments) == 1:
            return self.address(arguments[0]), True
        if name in ("addressof", "__addressof"):
            return self.address(arguments[0]), False
        if name == "swap":
            layout = self.layout(arguments[0].type)
            operands = [functools.partial(self.assigned, x) for x in arguments]
            first, second = self.in_any_order(operands)
            spare = self.allocate(layout)
            for target, source in ((spare, first), (first, second), (second, spare)):
                self.copy_object(target, source, layout)
            return None, False
        if len(arguments) != {"min": 2, "max": 2, "clamp": 3}.get(name):
            return None
        layouts = {self.layout(x.type) for x in (node, *arguments)}
        if len(layouts) > 1 or layouts.pop().kind != "number":
            return None
        if node is self._addressed:
            return self._chosen_operand(name, arguments), True
        return self._function(name if name == "clamp" else f"std::{name}", node, arguments), False

    def _chosen_operand(self, name: str, arguments: Sequence[Node]) -> Address:
        """std::min, std::max and std::clamp return a reference, through which changes show."""
        layout = self.layout(arguments[0].type)
        chosen, *others = self.in_any_order([functools.partial(self.address, x) for x in arguments])
        for other, symbol in zip(
            others, {"max": "<", "min": ">", "clamp": "<>"}[name], strict=True
        ):
            values = (self.load(address, layout) for address in (chosen, other))
            loses = self.compute(symbol, *(self.cast(x, x.dtype.accumulator) for x in values))
            parts = zip(other, chosen, strict=True)
            chosen = Address(*(self.compute("select", loses, new, old) for new, old in parts))
        return chosen  # type: ignore[no-any-return]

    def _of_c(self, name: str, node: Node, arguments: Sequence[Node]) -> _Result | None:
        """The functions of <cmath>, and the compiler's own."""
        if name == "__builtin_expect":
            return self.value(arguments[0]), False
        if name.startswith(("__builtin_inf", "__builtin_huge_val", "__builtin_nan")):
            return constant(node.number or 0, self.layout(node.type).slots[0]), False
        plain = name.removeprefix("__builtin_")
        if plain in ("labs", "llabs"):
            plain = "abs"
        elif plain not in _OF_C:  # As in expf.
            plain = plain.removesuffix("f")
        if plain in _OF_C and plain not in ("min", "max"):
            return self._function("abs" if plain == "fabs" else plain, node, arguments), False
        return None
