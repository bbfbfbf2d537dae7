"""The rules of a kernel's operator, up to its forward pass."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ..._debug import unwritten
from ..._dtypes import DType
from ..._errors import ArgumentTypeError, MobulaError, about
from ..._kernels.kernel import Kernel
from ..._kernels.lengths import Checks, Lengths
from ..._kernels.plan import Allocation, Buffer, Fill, Plan, uninitialised
from ..._kernels.remembered import remembered
from ..._kernels.runner import Runner
from ..._kernels.shapes import ArrayShape
from ..._memory.protocol import CPU, Array, Description, Device, Shape
from ..._operators import batching
from ..._operators.arrays import ArrayAdapter
from ..._operators.record import Arrays, Context, Descriptions, DTypes, Shapes, infer_outputs
from . import overwriting
from .defaults import default_of
from .dtypes import deduce
from .interface import Interface
from .planning import launch_of, overwritten

# Some values, each with its name in C++.
Pairs = tuple[tuple[str, Any], ...]


class Case(NamedTuple):
    """All that decides the forward pass's plan."""

    # The operator's name, for errors.
    name: str
    dtypes: DTypes
    fixed: Pairs
    # The lengths that are template arguments of the kernel.
    lengths: Pairs = ()


class ForwardRunner(Runner):
    """It also knows the case, from which the plans of the derivatives start."""

    def __init__(
        self, case: Case, plan: Plan, lengths: Lengths, adapter: ArrayAdapter, device: Device
    ) -> None:
        super().__init__(plan, lengths, adapter, device)
        self.case, self.outputs = case, [self.describe(y) for y in plan.results if y]


class Forward:
    def __init__(self, kernel: Kernel, interface: Interface, overwrites: Collection[str]) -> None:
        self.kernel, self.interface, self.overwrites = kernel, interface, overwrites
        self._input_names = [x.name for x in interface.inputs]
        keywords = (
            interface.keywords.get(name) for name in (*interface.shaping, *interface.fallbacks)
        )
        self._defaults = {
            x.name: default_of(kernel, x, is_length=True) for x in keywords if x and x.default
        }

    def infer(self, call: Context) -> Sequence[Description]:
        if not call.adapter.has_memory:  # Symbolic lengths cannot be looked up.
            return infer_outputs(call)
        runner = call.runner = self._looked_up(call)
        return runner.outputs

    def infer_shapes(self, call: Context, shapes: Shapes) -> list[Shape]:
        interface = self.interface
        with about(f"{call.record.name}():"):
            lengths = self.lengths(call, shapes)
            return [lengths.shape_of(interface.arrays[y.name]) for y in interface.outputs]

    def lengths(self, call: Context, shapes: Shapes) -> Lengths:
        return self._checks(call.values.fixed).settle(shapes)

    def infer_dtypes(self, call: Context, dtypes: DTypes, count: int) -> list[DType]:
        declared = self.deduce(Case(call.record.name, dtypes, call.values.fixed))[0]
        return [declared[y.name] for y in self.interface.outputs]

    def forward(self, call: Context, inputs: Arrays) -> list[Array]:
        runner = call.runner or self._looked_up(call)
        if self.overwrites and unwritten.current.get() and call.device == CPU:
            return overwriting.run_checked(call, runner, inputs)
        return [*runner.run(call.values.numbers, inputs)]

    def plan_forward(self, call: Context) -> ForwardRunner:
        return call.runner or self._looked_up(call)  # type: ignore[return-value]

    def propose_shapes(self, call: Context, shapes: Shapes) -> Shapes:
        """Gives each input the shape that follows from those of the others, if one does."""
        checks = self._checks(call.values.fixed)
        lengths = Lengths(checks.definitions, checks.parameters)
        known = [(x, shape) for x, shape in self._present(shapes) if shape and min(shape) > 0]
        for read in (lengths.read_star, lengths.read_axes):
            for array, shape in known:
                with contextlib.suppress(MobulaError, KeyError):
                    read(array, shape)
        for name, _, length in checks.definitions:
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

    def case(self, call: Context) -> Case:
        """That of any call, even if its lengths are symbolic."""
        return self._settled(call.record.name, call.inputs, call.values.fixed)[0]

    def plan(self, case: Case) -> Plan:
        return remembered(self._plan, case)

    def deduce(self, case: Case) -> tuple[dict[str, DType], dict[str, DType | int]]:
        """The dtype of each array, and the known template arguments other than lengths."""
        interface = self.interface
        signature = dataclasses.replace(interface.kernel, name=case.name)
        given = {array.name: dtype for array, dtype in self._present(case.dtypes)}
        return deduce(signature, interface.arrays, given, {**dict(case.fixed), **interface.ranks})

    def _looked_up(self, call: Context) -> ForwardRunner:
        name, fixed = call.record.name, call.values.fixed
        return remembered(self._runner, name, call.inputs, fixed, call.adapter, call.device)

    def _runner(
        self, name: str, inputs: Descriptions, fixed: Pairs, adapter: ArrayAdapter, device: Device
    ) -> ForwardRunner:
        case, lengths = self._settled(name, inputs, fixed)
        plan = self.plan(case)
        with about(f"{name}():"):
            return ForwardRunner(case, plan, lengths, adapter, device)

    def _settled(self, name: str, inputs: Descriptions, fixed: Pairs) -> tuple[Case, Lengths]:
        with about(f"{name}():"):
            lengths = self._checks(fixed).settle([x and x.shape for x in inputs])
        names = [t.name for t in self.interface.kernel.templates if t.name in lengths.values]
        templates = tuple((x, int(lengths.values[x])) for x in names)
        return Case(name, tuple(x and x.dtype for x in inputs), fixed, templates), lengths

    def _plan(self, case: Case) -> Plan:
        interface = self.interface
        dtypes, templates = self.deduce(case)
        for name in interface.lengths & interface.keywords.keys():
            kind = interface.keywords[name].type
            if kind and getattr(templates.get(kind.template or ""), "is_float", False):
                raise ArgumentTypeError(
                    f"{case.name}(): the length {name} would be rounded, as a {kind}."
                )
        given = zip(interface.inputs, case.dtypes, strict=False)
        inputs = [Buffer(x, dtype) if dtype else None for x, dtype in given]
        new = [Buffer(y, dtypes[y.name]) for y in interface.new_outputs]
        arrays = {x.name: x for x in (*inputs, *new) if x}
        # The kernel deduces the other template arguments for itself.
        chosen = {name: value for name, value in templates.items() if name in dict(case.fixed)}
        launch = launch_of(self.kernel, interface, arrays, {}, chosen)
        starts = ((y, interface.start_of(y.name, y.dtype)) for y in new)
        fills = {y: Fill(y, value) for y, value in starts if value is not None}

        def allocation(y: Buffer) -> Allocation:
            if y.name in self.overwrites:
                return overwritten(y, launch)
            return uninitialised(y) if y in fills else Allocation(y)

        return Plan(
            self._checks(case.fixed),
            inputs,
            len(interface.numbers),
            [*map(allocation, new)],
            [*fills.values(), launch],
            [arrays[y.name] for y in interface.outputs],
        )

    def _checks(self, fixed: Pairs) -> Checks:
        interface, defaults = self.interface, self.default_lengths()
        given = defaults | dict(fixed)
        return Checks(
            interface.inputs,
            interface.shapes.definitions,
            {name: given[name] for name in interface.shaping},
            {name: defaults[name] for name in interface.fallbacks},
        )

    def _present(self, values: Sequence[Any]) -> list[tuple[ArrayShape, Any]]:
        pairs = zip(self.interface.inputs, values, strict=False)
        return [(array, value) for array, value in pairs if value is not None]
