"""Makes zero times infinity zero, in each product where one of the kernel's functions may give that
infinity. The other products, which fill most inner loops, stay plain.

The gradient is infinite in sqrt(x * x) at 0, and the factor in 1 / (1 + w * exp(x)) for a large x.
"""

from __future__ import annotations

from dataclasses import replace

from ..analysis.activity import influenced
from ..ir import Program, instructions, replaced
from ..ops import OPS


def guard_infinities(program: Program) -> Program:
    body = program.body
    steep = influenced(body, [x.result for x in instructions(body, "steep")])
    huge = influenced(body, [x.result for x in instructions(body) if OPS[x.operation].overflows])
    guarded = {}
    for product in instructions(body, "scale", "times", "over"):
        gradient, factor = product.operands
        if gradient in steep:
            operation = "shrunk" if product.operation == "over" else "guarded"
            guarded[product] = [replace(product, operation=operation)]
        elif product.operation == "scale" and factor in huge:
            guarded[product] = [replace(product, operation="times")]
    return replace(program, body=replaced(body, guarded))
