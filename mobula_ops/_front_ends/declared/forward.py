"""The rules of a kernel's operator, up to its forward pass."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ..._debug import unwritten
from ..._dtypes import INT64, DType
from ..._errors import ArgumentTypeError, ArgumentValueError, MobulaError, about
from ..._kernels.kernel import Kernel
from ..._memory.protocol import Array, Description, Shape
from ..._operators import batching
from ..._operators.record import Arrays, Context, DTypes, Shapes, infer_outputs
from . import overwriting
from .defaults import default_of
from .dtypes import deduce
from .interface import Interface
from .launch import Launch
from .shapes import Lengths
from .signature import ArrayShape

_MOST_PLANS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """What holds for all calls with the same shapes, dtypes and fixed parameters."""

    outputs: Sequence[Description]
    lengths: Lengths
    # The template arguments that are known, by name. One that is left to its default may be absent.
    templates: Mapping[str, DType | int]
    launch: Launch
    # A None for each of the last inputs that the call leaves out.
    absent_inputs: Sequence[None]
    # A function for each new output, which allocates it.
    allocators: Sequence[Callable[[], Array]]


class Forward:
    def __init__(self, kernel: Kernel, interface: Interface, overwrites: Collection[str]) -> None:
        self.kernel, self.interface, self._overwrites = kernel, interface, overwrites
        self._input_names = [x.name for x in interface.inputs]
        self._output_positions = [[*interface.arrays].index(y.name) for y in interface.outputs]
        keywords = (
            interface.keywords.get(name) for name in (*interface.shaping, *interface.fallbacks)
        )
        self._defaults = {
            x.name: default_of(kernel, x, is_length=True) for x in keywords if x and x.default
        }
        self._plans: dict[object, Plan] = {}

    def infer(self, call: Context) -> Sequence[Description]:
        if not call.adapter.has_memory:  # Symbolic lengths cannot be looked up.
            return infer_outputs(call)
        plan = call.plan = self.plan(call)
        return plan.outputs

    def infer_shapes(self, call: Context, shapes: Shapes) -> list[Shape]:
        return self._output_shapes(call, self.lengths(call, shapes))

    def infer_dtypes(self, call: Context, dtypes: DTypes, count: int) -> list[DType]:
        declared = self.deduce(call, dtypes)[0]
        return [declared[y.name] for y in self.interface.outputs]

    def forward(self, call: Context, inputs: Arrays) -> list[Array]:
        plan: Plan = call.plan
        # These are in the order of the interface's arrays.
        arrays = [*inputs, *plan.absent_inputs]
        for allocate in plan.allocators:
            arrays.append(allocate())
        if self._overwrites and unwritten.current.get() and not plan.launch.is_idle:
            overwriting.run_checked(call, self.interface, self._overwrites, plan.launch, arrays)
        else:
            plan.launch.run(call.adapter, arrays, call.values.numbers)
        if self.interface.aliases:
            return [arrays[k] for k in self._output_positions]
        return arrays[len(self._input_names) :]

    def plan(self, call: Context) -> Plan:
        key = call.inputs, call.device, call.adapter, call.values.fixed
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._new_plan(call)
        return plan

    def propose_shapes(self, call: Context, shapes: Shapes) -> Shapes:
        """Gives each input the shape that follows from those of the others, if one does."""
        lengths = self._parameter_lengths(call)
        known = [(x, shape) for x, shape in self._present(shapes) if shape and min(shape) > 0]
        for read in (lengths.read_star, lengths.read_axes):
            for array, shape in known:
                with contextlib.suppress(MobulaError, KeyError):
                    read(array, shape)
        for name, _, length in self.interface.shapes.definitions:
            with contextlib.suppress(MobulaError, KeyError):
                lengths.define(name, length)
        proposals = [*shapes]
        for k, array in enumerate(self.interface.inputs[: len(shapes)]):
            with contextlib.suppress(MobulaError, KeyError):
                proposals[k] = lengths.shape_of(array)
        return proposals

    def propose_dtypes(self, call: Context, dtypes: DTypes) -> DTypes:
        declared = (self.interface.declared[name].type.dtype for name in self._input_names)
        return [fixed or given for fixed, given in zip(declared, dtypes, strict=False)]

    def count_rows(self, call: Context) -> int | None:
        """If a leading `*n` stands for no axes, the first axis is another one, and has no rows."""
        for k, (array, x) in enumerate(zip(self.interface.inputs, call.inputs, strict=False)):
            if x and call.record.input(k).has_rows and len(x.shape) < len(array.lengths):
                return None
        return batching.count_rows(call)

    def default_lengths(self) -> dict[str, int]:
        return {name: int(default({})) for name, default in self._defaults.items()}

    def _new_plan(self, call: Context) -> Plan:
        interface = self.interface
        lengths = self.lengths(call, [x and x.shape for x in call.inputs])
        dtypes, templates = self.deduce(call, [x and x.dtype for x in call.inputs])
        pairs = zip(interface.outputs, self._output_shapes(call, lengths), strict=True)
        outputs = {y.name: Description(dtypes[y.name], shape, call.device) for y, shape in pairs}
        # The kernel deduces the other template arguments for itself.
        given = dict(call.values.fixed)
        chosen = {name: value for name, value in templates.items() if name in given}
        with about(f"{call.record.name}():"):
            for name, (dtype, shape, _) in outputs.items():
                if math.prod(filter(None, shape)) * dtype.numpy.itemsize > INT64.highest:
                    raise ArgumentValueError(f"'{name}' would be too large, with shape {shape}.")
            for name in lengths.values.keys() & interface.keywords.keys():
                kind = interface.keywords[name].type
                if kind and getattr(templates.get(kind.template or ""), "is_float", False):
                    raise ArgumentTypeError(f"the length {name} would be rounded, as a {kind}.")
            arrays = interface.arrays.items()
            launch = Launch(self.kernel, arrays, interface.numbers, lengths, chosen)
        allocators = [
            call.adapter.allocator(
                outputs[y.name], launch.is_idle or y.name not in self._overwrites
            )
            for y in interface.new_outputs
        ]
        absent = [None] * (len(interface.inputs) - len(call.inputs))
        return Plan([*outputs.values()], lengths, templates, launch, absent, allocators)

    def _present(self, values: Sequence[Any]) -> list[tuple[ArrayShape, Any]]:
        pairs = zip(self.interface.inputs, values, strict=False)
        return [(array, value) for array, value in pairs if value is not None]

    def _parameter_lengths(self, call: Context) -> Lengths:
        values = self.default_lengths() | dict(call.values.fixed)
        return Lengths(
            self.interface.shapes, {name: values[name] for name in self.interface.shaping}
        )

    def lengths(self, call: Context, shapes: Shapes) -> Lengths:
        lengths = self._parameter_lengths(call)
        with about(f"{call.record.name}():"):
            present = [(array, tuple(shape)) for array, shape in self._present(shapes)]
            lengths.settle(
                present, {x: int(self._defaults[x]({})) for x in self.interface.fallbacks}
            )
        return lengths

    def _output_shapes(self, call: Context, lengths: Lengths) -> list[Shape]:
        interface = self.interface
        with about(f"{call.record.name}():"):
            return [lengths.shape_of(interface.arrays[y.name]) for y in interface.outputs]

    def deduce(
        self, call: Context, dtypes: DTypes
    ) -> tuple[dict[str, DType], dict[str, DType | int]]:
        interface, values = self.interface, call.values
        signature = dataclasses.replace(interface.kernel, name=call.record.name)
        given = {array.name: dtype for array, dtype in self._present(dtypes)}
        return deduce(signature, interface.arrays, given, {**dict(values.fixed), **interface.ranks})
