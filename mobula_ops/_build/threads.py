"""Decides what limits the threads of an author's kernel, given what is known about its body."""

from __future__ import annotations

from typing import Any

from .._source.facts import Facts
from .._source.signature import Form
from .._source.work import Work
from .request import Function


def with_thread_rule(facts: Facts, function: Function, most_threads: Work | None) -> Facts:
    """`most_threads` is for a kernel that leaves the division of its work to us."""
    if facts.asks_for_thread:
        counts_threads = first_argument(function) is not None
        return facts._replace(counts_threads=counts_threads, most_threads=None)
    return facts._replace(counts_threads=False, most_threads=most_threads)


def first_argument(function: Function) -> Work | None:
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
