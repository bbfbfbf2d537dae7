"""Completes the facts that say how a call of an author's kernel may run."""

from __future__ import annotations

from typing import Any

from .._compiler.request import Generated, Opaque, Survey
from .._source.facts import Facts
from .._source.signature import Form
from .._source.work import Work
from .request import Function


def with_thread_rule(
    facts: Facts, function: Function, reading: Generated | Opaque | None, is_for_gpu: bool
) -> Facts:
    """With no `reading`, the author's text is to run as the reference."""
    survey = reading.survey if isinstance(reading, Opaque) else None
    if function.signature.is_kernel and not isinstance(reading, Generated):
        facts = _with_clashes(facts, function, survey)
    first = _first_argument(function)
    if facts.asks_for_thread or (survey and survey.asks_for_thread):
        counts_threads = first is not None
        return facts._replace(
            asks_for_thread=True, counts_threads=counts_threads, most_threads=None
        )
    facts = facts._replace(counts_threads=False)
    if isinstance(reading, Generated):
        return facts
    if survey and not survey.in_order:
        return facts._replace(most_threads=first, separates_loops=survey.separates_loops)
    # libclang knows none of CUDA's own functions, and a kernel with those is written for threads.
    is_cuda = is_for_gpu and reading is not None and survey is None
    return facts._replace(most_threads=first if is_cuda and facts.divides_work else 1)


def _with_clashes(facts: Facts, function: Function, survey: Survey | None) -> Facts:
    """For a kernel whose indices are not known, so that any two of its arrays may clash."""
    arrays = [x for x in function.signature.parameters if x.type.is_array]
    written = survey.written if survey else [x.name for x in arrays if not x.type.const]
    others = [x.name for x in arrays if survey or x.type.const]
    clashes = tuple((x, y) for x in others for y in written if x != y)
    return facts._replace(written=survey.written if survey else None, clashes=clashes)


def _first_argument(function: Function) -> Work | None:
    """The value of a first argument that is an integer, or the size of one that is a View."""
    signature, values = function
    if not signature.parameters:
        return None
    name, kind, *_ = signature.parameters[0]
    if kind.form is Form.VIEW:
        return "size", name
    templates = zip(signature.templates, values, strict=True)
    dtypes: dict[Any, Any] = {
        x.name: value or (x.default_type and x.default_type.dtype) for x, value in templates
    }
    dtype = kind.dtype or dtypes.get(kind.template)
    return name if kind.form is Form.NUMBER and dtype and "int" in dtype.kind else None
