"""What the plans of all declared operators have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ..._kernels.kernel import Kernel
from ..._kernels.plan import Allocation, Buffer, Launch, Number, Operand, uninitialised
from ..._kernels.runner import Runner
from ..._kernels.shapes import Length, named
from ..._memory.protocol import Array
from ..._operators.record import Arrays, Context, Flags, Saved
from .interface import Interface


def forward(
    plan_forward: Callable[[Context], Runner], call: Context, inputs: Arrays
) -> list[Array]:
    """A subclass may inherit this rule, and have no `plan_forward` in its own record."""
    return [*plan_forward(call).run(call.values.numbers, inputs)]


def backward(call: Context, dy: Arrays, wanted: Flags, saved: Callable[[], Saved]) -> list[Array]:
    """The backward rule of a record that has `plan_backward`."""
    plan_backward: Any = call.record.plan_backward
    runner = plan_backward(call, wanted)
    count = len(call.inputs) + len(call.outputs)
    inputs, outputs = saved() if any(runner.plan.arguments[:count]) else ([None] * count, ())
    return [*runner.run(call.values.numbers, [*inputs, *outputs, *dy])]


def launch_of(
    kernel: Kernel,
    interface: Interface,
    arrays: Mapping[str, Buffer],
    numbers: Mapping[str, Operand],
    templates: Mapping[str, Operand],
) -> Launch:
    """Gives each parameter the array, the number or the length of its name.

    `numbers` adds to the interface's own, or replaces them. An array that is not listed is absent.
    """
    lengths = {name: named(name) for name in interface.lengths}
    given = {name: Number(k) for k, name in enumerate(interface.numbers)}
    values, signature = {**lengths, **given, **numbers}, kernel._signature
    # A number such as `d_model` may have the name of an array's gradient.
    parameters = signature.parameters
    arguments = [arrays.get(p.name) if p.type.is_array else values[p.name] for p in parameters]
    chosen = {t.name: lengths[t.name] for t in signature.templates if t.name in lengths}
    return Launch(kernel, arguments, {**templates, **chosen})


def overwritten(buffer: Buffer, launch: Launch) -> Allocation:
    """The allocation of an array that the kernel sets in full, whenever it runs at all.

    A plan is made before the kernel's facts are known. They may say that its first argument counts
    threads, and then it does not run if that is 0.
    """
    if not launch.kernel._signature.may_count_threads:
        return uninitialised(buffer)
    first = launch.arguments[0]
    return Allocation(buffer, first) if isinstance(first, Length) else Allocation(buffer)
