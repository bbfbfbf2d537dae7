"""The plan of a generated kernel, whose parameters say which arrays it needs, in which dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from ..._compiler.request import ARENA, HAS_SHORT_INDICES, WINNERS_ARRAYS, Derivative, Subject
from ..._dtypes import DTYPES, INT64, DType
from ..._kernels.draft import Draft
from ..._kernels.kernel import Kernel
from ..._kernels.plan import Allocation, Buffer, Number, Operand, Plan, uninitialised
from ..._kernels.shapes import ArrayShape, Length, combined, length_of, literal, named
from ..._source.facts import Facts
from ..._source.signature import Parameter
from .generated import WITH_RESIDUALS, Variant
from .interface import Interface
from .planning import launch_of, overwritten
from .scratch import arena, planned_scratch

# Some arrays of a plan, each as the generated kernel's name for it and its dtype, or else None.
Named = tuple[tuple[str, DType] | None, ...]
Residuals = tuple[Buffer, ...]

# The first parameter of an older bundle's kernel, if the author's does not start with an integer.
_MOST_THREADS = "mobula_most_threads"


def array_parameters(kernel: Kernel) -> list[Parameter]:
    """Those of a generated kernel, apart from the memory for its tapes."""
    own = {*ARENA, *dict(_facts_of(kernel).planned)}
    return [p for p in kernel._signature.parameters if p.type.is_array and p.name not in own]


def _facts_of(kernel: Kernel) -> Facts:
    return kernel._units["cpu"].unread_facts(kernel._signature)


def residuals_of(facts: Facts | None) -> Residuals:
    def buffer(name: str, dtype: str, factors: Sequence[int | str]) -> Buffer:
        lengths = tuple(literal(x) if isinstance(x, int) else named(x) for x in factors)
        return Buffer(ArrayShape(name, 0, (ArrayShape(name, 0, lengths).size,)), DTYPES[dtype])

    return tuple(buffer(*x) for x in facts.residuals) if facts else ()


def generated_plan(
    forward: Plan,
    variant: Variant,
    derivative: Derivative,
    kernel: Kernel,
    defaults: Mapping[str, Any],
    arguments: Named,
    results: Named,
) -> Plan:
    """`defaults` has the forward kernel's default for each number that the call leaves out."""
    interface, subject = variant.forward.interface, variant.subject()
    facts, parameters = _facts_of(kernel), array_parameters(kernel)
    models = _models(forward, subject, derivative) | {x.name: x for x in residuals_of(facts)}
    taken = {p.name for p in parameters}
    given = [models[x[0]].like(*x) if x and x[0] in taken else None for x in arguments]
    arrays = {x.name: x for x in given if x}

    # A general kernel gets None for each gradient that is not wanted.
    wanted = [subject.prefix(0) + name for name in derivative.wanted or ()]
    draft, new = Draft(given, forward.number_count), []
    for p in parameters:
        if p.type.const and (source := arrays.get(p.name)):
            arrays[p.name] = draft.converted(source, p.type.dtype or source.dtype)
        if p.type.const or (p.accepts_none and p.name not in wanted):
            continue
        if source := arrays.get(p.name):  # The kernel clears parts of this gradient of an output.
            arrays[p.name] = draft.copy(source, p.type.dtype)
        else:
            arrays[p.name] = models[p.name].like(p.name, p.type.dtype or INT64)
            new.append(arrays[p.name])

    first = models.get(interface.kernel.parameters[0].name) if subject.is_kernel else None
    threads = combined("max", literal(1), first.shape.size) if first else literal(1)
    numbers: dict[str, Operand] = {**defaults, _MOST_THREADS: threads, HAS_SHORT_INDICES: False}
    own = planned_scratch(draft, kernel, facts, _as_lengths(interface, defaults))
    own |= arena(draft, kernel, variant.settings)
    arrays |= {name: x for name, x in own.items() if isinstance(x, Buffer)}
    numbers |= own
    launch = launch_of(kernel, interface, arrays, numbers, {})
    promised = variant.forward.overwrites if derivative == WITH_RESIDUALS else ()
    for x in new:
        in_full = overwritten(x, launch) if facts.counts_threads else uninitialised(x)
        draft.allocations.append(
            in_full if x.name in (*facts.overwrites, *promised) else Allocation(x)
        )
        draft.sums += [x] * (x.name in wanted and x.name not in facts.overwrites)
    draft.steps.append(launch)

    def result(name: str, dtype: DType) -> Buffer:
        found = arrays.get(name)
        if not found:
            draft.sums.append(found := draft.zeros(models[name].like(name, dtype.accumulator)))
        return draft.converted(found, dtype)

    return draft.finished([x and result(*x) for x in results], forward.checks)


def _as_lengths(interface: Interface, defaults: Mapping[str, Any]) -> dict[str, Length]:
    """What stands for each of the kernel's integers in the length of a scratch array."""
    numbers = {name: Number(k).length for k, name in enumerate(interface.numbers)}
    numbers |= {
        name: length_of(int(x), {}) for name, x in defaults.items() if isinstance(x, Integral)
    }
    return {name: named(name) for name in interface.lengths} | numbers


def _models(forward: Plan, subject: Subject, derivative: Derivative) -> dict[str, Buffer]:
    """For each array that the kernel may take, the forward pass's array of the same shape."""
    models = {x.name: x for x in (*forward.arguments, *forward.results) if x}
    models |= {x + y.name: y for x in WINNERS_ARRAYS for y in forward.results if y}
    for order in (*range(1, len(derivative.tangents) + 1), 0):
        models |= {subject.prefix(order) + name: x for name, x in models.items()}
    return models
