"""The value of a kernel's C++ default, where Python needs it: in a length, or for backward."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._build.wrapper import template, unrounded
from ..._errors import ArgumentValueError
from ..._kernels.collection import Kernels
from ..._kernels.kernel import Kernel
from .interface import Keyword

# Takes the kernel's template arguments, by name.
Default = Callable[[Mapping[str, Any]], Any]

_INTEGER = re.compile(r"-?(0|[1-9]\d{0,8})")
_REAL = re.compile(r"(-?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+))([fF]?)")


def default_of(kernel: Kernel, keyword: Keyword, *, is_length: bool = False) -> Default:
    """A plain literal is read here. The compiler evaluates anything else."""
    if (value := _literal(keyword)) is not None:
        return lambda templates: value
    signature, source = kernel._signature, kernel._units.source
    words = re.findall(r"\w+", f"{keyword.type} {keyword.default}")
    templates = signature.templates if any(t.name in words for t in signature.templates) else ()
    if templates and is_length:
        raise ArgumentValueError(
            f"from_kernel(): '{keyword.name}' decides a length, so its default, {keyword.default}, "
            "cannot depend on a template parameter. Define it after `where` instead."
        )
    if (kind := keyword.type) and kind.template and keyword.default and not kind.is_complex:
        wide = kind._replace(element=f"acc_t<{kind.template}>")
        keyword = keyword._replace(type=wide, default=unrounded(keyword.default, kind.template))
    text = template("default.cpp.j2").render(
        namespaces=signature.namespaces, templates=templates, keyword=keyword
    )
    generated = Kernels(
        source._replace(text=f"{source.text}\n{text}"),
        origin=(source, f"default of {signature.name}, {keyword.name}"),
    )
    function = generated.mobula_default
    names = [t.name for t in templates]
    return lambda chosen: function(**{name: chosen[name] for name in names if name in chosen})


def _literal(keyword: Keyword) -> int | float | None:
    """Gives None wherever C++ might convert the literal to another value."""
    text = str(keyword.default).replace(" ", "")
    dtype = keyword.type and keyword.type.dtype
    if text in ("false", "true"):
        return text == "true"
    if _INTEGER.fullmatch(text) and (not dtype or dtype.lowest <= int(text) <= dtype.highest):
        return int(text)
    if (match := _REAL.fullmatch(text)) and (not dtype or dtype.is_float):
        return float(np.float32(match[1]) if match[2] else match[1])
    return None
