"""Runs the passes in order: from a kernel's text to the text of one of its derivatives."""

from __future__ import annotations

import dataclasses
import functools
import logging

from .ir import Program, Role, steps
from .listing import listing
from .passes.addresses import with_named_memory
from .passes.checks import only_checks, without_checks
from .passes.clearing import clear_results
from .passes.counting import Counter
from .passes.jumps import without_jumps
from .passes.reverse import guard_infinities, reverse_program
from .passes.simplifying import simplify
from .passes.sums import free_order
from .passes.tangent import tangent_program
from .passes.teams import dependence_on_team
from .printing import print_kernel
from .reading.kernel import read_kernel
from .request import Derivative, Refusal, Subject, TranslationUnit

_log = logging.getLogger("mobula_ops.compiler")


def generate(unit: TranslationUnit, subject: Subject, derivative: Derivative) -> str:
    """Raises Refusal for a kernel that it does not understand."""
    try:
        return _generate(unit, subject, derivative)
    except RecursionError:
        raise Refusal(
            f"The gradient of {subject.name} cannot be derived, because its expressions or blocks "
            "are nested too deeply. Split them up, or pass a kernel of your own as `backward=`."
        ) from None
    except Refusal:
        raise
    except Exception as error:  # This must not stop the forward pass, which asks for the gradient.
        raise Refusal(
            f"The gradient of {subject.name} cannot be derived, because of a fault in the toolkit: "
            f"{error!r}. Please report it, and meanwhile pass a kernel of your own as `backward=`."
        ) from error


def _generate(unit: TranslationUnit, subject: Subject, derivative: Derivative) -> str:
    program = _forward(unit, subject, derivative.tangents)
    if derivative.is_reverse:
        program = reverse_program(program, subject.prefix(0), derivative.wanted)
        program = simplify(_shown("reversing", program))
        guard_infinities(program)
    # The next passes change their program in place, and this makes a copy of the cached one.
    program = simplify(program)
    free_order(program)
    program = dataclasses.replace(program, overwritten=clear_results(program))
    checks = _without_sizes(simplify(dataclasses.replace(program, body=program.checks))).body
    program = dataclasses.replace(_without_sizes(program), checks=checks)
    return print_kernel(_shown("simplifying", program), derivative.kernel_name(subject.name))


@functools.lru_cache(maxsize=16)
def _forward(
    unit: TranslationUnit, subject: Subject, tangents: tuple[tuple[str, ...], ...]
) -> Program:
    """The kernel after each application of forward mode."""
    if tangents:
        program = _forward(unit, subject, tangents[:-1])
        program = tangent_program(program, subject.prefix(len(tangents)), tangents[-1])
        return _shown("forward mode", simplify(program))
    program, regions, unordered = read_kernel(unit, subject)
    body = without_jumps(_shown("reading", program).body)
    program = dataclasses.replace(program, body=with_named_memory(body, regions, unordered))
    program = dataclasses.replace(program, checks=only_checks(_shown("naming memory", program)))
    program = without_checks(program)
    program = _shown("counting loops", simplify(program, Counter))
    if subject.is_kernel:
        program = dataclasses.replace(program, depends_on_team=dependence_on_team(program))
    return program


def _without_sizes(program: Program) -> Program:
    """The printed kernel needs an argument's size only to give threads sums of their own."""
    for step in steps(program.body, "declare"):
        memory = step.target
        if not (memory.role is Role.LOCAL or (memory.role is Role.RESULT and memory.is_shared)):
            step.operands = ()
    for step in steps(program.body, "index"):
        step.operation, step.operands = "cast", step.operands[:1]
    return simplify(program)


def _shown(stage: str, program: Program) -> Program:
    if _log.isEnabledFor(logging.DEBUG - 1):
        _log.log(logging.DEBUG - 1, "After %s:\n%s", stage, listing(program.body))
    return program
