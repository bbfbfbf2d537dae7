"""Decides whether the author's text of a kernel runs in float32, in place of a 16-bit type.

That is how an opaque kernel and the reference keep their 16 bits for storage. The entry then makes
float32 copies of the arrays (mobula/widened.h).
"""

from __future__ import annotations

from .._dtypes import DType
from .._source.facts import Facts
from .._source.scanning.precision import precision_of
from .request import Function, Request


def widened_parameters(request: Request, function: Function, facts: Facts) -> tuple[str, ...]:
    """The names of the parameters that it then takes as float32, or else none."""
    signature, values = function
    narrow = {
        template.name
        for template, value in zip(signature.templates, values, strict=True)
        if isinstance(value, DType) and value is not value.accumulator
    }
    typed = [x for x in signature.parameters if x.type.template in narrow]
    chosen = [x for x in typed if not x.type.accumulates]
    is_authors = signature.is_kernel and not (request.element or request.stated_facts)
    # Debug mode must watch the arrays themselves.
    if not (chosen and is_authors) or request.settings.debug:
        return ()
    if any(x.type.is_array and x.default and not x.accepts_none for x in chosen):
        return ()
    precision = precision_of(request.source, signature.cpp_name, request.own_names)
    # An author who uses acc_t is spared the copies, unless something is rounded all the same.
    has_wide_sums = any(x.type.accumulates and x.type.is_array for x in typed)
    is_rounded = any(not x.type.is_array for x in chosen) or (
        facts.adds_atomically and not has_wide_sums
    )
    if precision.asks_about_types or (precision.names_accumulator and not is_rounded):
        return ()
    return tuple(x.name for x in chosen)
