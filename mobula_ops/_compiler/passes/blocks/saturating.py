"""Converts floats to integers as a GPU does, where C++ leaves the result undefined.

CUDA kernels count on that, as in `min(int(x), 255)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...._dtypes import DTYPES, DType
from ...building import Builder
from ...ir import Instruction, Program, Statement, constant, instructions, replaced


def saturate_casts(program: Program) -> Program:
    """This comes late, so that the analyses and the choice of lanes see plain casts."""
    return program.rewritten(_with_saturation) if program.saturates else program


def _with_saturation(body: Sequence[Statement]) -> list[Statement]:
    """A number that is out of range gives the nearest that is not, and a NaN gives 0."""
    casts = (x for x in instructions(body, "cast") if x.operands[0].dtype.is_float)
    changes = {
        x: _saturated(x, x.result.dtype) for x in casts if x.result and "int" in x.result.dtype.kind
    }
    return replaced(body, changes)


def _saturated(cast: Instruction, dtype: DType) -> list[Statement]:
    code = Builder()
    code.place = cast.place
    x = code.cast(cast.operands[0], cast.operands[0].dtype.accumulator)
    # A narrower integer takes the low bits of one of 32.
    wide = dtype if dtype.numpy.itemsize >= 4 else DTYPES[f"{dtype.kind}32"]
    low, high, zero = (constant(float(y), x.dtype) for y in (wide.lowest, wide.highest + 1, 0))
    least, most, none = (constant(y, wide) for y in (wide.lowest, wide.highest, 0))
    outside = code.compute("select", code.compute("<", x, zero), least, none)
    result = code.compute("select", code.compute(">=", x, low), code.cast(x, wide), outside)
    result = code.compute("select", code.compute(">=", x, high), most, result)
    return [*code.statements, replace(cast, operands=(result,))]
