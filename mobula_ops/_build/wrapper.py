"""Renders the wrapper: the C++ that makes specialised functions callable through plain C."""

from __future__ import annotations

import contextlib
import functools
import marshal
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._dtypes import DType
from .._source.facts import Facts
from .._source.signature import Form, Parameter, Signature, TemplateParameter
from .._source.source import MAIN_NAME
from .._source.text import string_literal
from ..templates import INCLUDE_DIR
from .shortcuts import shortcut

if TYPE_CHECKING:
    import jinja2

# None leaves a template parameter to its default.
TemplateValue = DType | int | None
_ADDRESSES = (Form.POINTER, Form.VIEW, Form.STRUCT, Form.ADDRESS)


class TemplateArgument(NamedTuple):
    name: str
    value_type: str | None
    value: str


class Argument(NamedTuple):
    name: str
    form: str
    # Its type in the author's declaration, and in the kernel that runs.
    declared: str
    passed: str
    element: str
    rank: int | str | None
    default: str | None
    # Whether the kernel may write to what it points to.
    is_written: bool
    # For a 16-bit array of which the kernel gets a float32 copy, the type of its own elements.
    narrow: str = ""


class Entry(NamedTuple):
    """What library.cpp.j2 needs to know about one function. Its repr is part of the cache key."""

    name: str
    namespaces: tuple[str, ...]
    is_kernel: bool
    is_cuda: bool
    # The positions of the const arrays, if a GPU may gain by knowing that nothing writes to them.
    inputs: tuple[int, ...]
    takes_stream: bool
    template_arguments: tuple[TemplateArgument, ...]
    arguments: tuple[Argument, ...]
    result: str
    file: str
    line: int
    summary: str

    @property
    def has_copies(self) -> bool:
        return any(argument.narrow for argument in self.arguments)


class Body(NamedTuple):
    """What an entry runs."""

    entry: Entry
    facts: Facts
    # The kernel that our compiler has printed, or else nothing, and the author's text runs.
    # A formula's kernel is never replaced. This is then what must go before its source.
    printed: str


def make_entry(
    signature: Signature,
    values: Sequence[TemplateValue],
    widened: Collection[str] = (),
    is_printed: bool = False,
) -> Entry:
    """`widened` is the fact of that name. The author's own text then runs in float32."""
    dtypes = {x.name: value for x, value in zip(signature.templates, values, strict=True)}
    arguments = [
        _widened(p, dtypes.get(p.type.template or "")) if p.name in widened else _argument(p)
        for p in signature.parameters
    ]
    if widened and not is_printed:
        values = [x.accumulator if isinstance(x, DType) else x for x in values]
    return Entry(
        signature.cpp_name,
        signature.namespaces,
        signature.is_kernel,
        signature.is_cuda,
        _inputs(signature),
        signature.takes_stream,
        tuple(map(_template_argument, signature.templates, values)),
        tuple(arguments),
        signature.result.cpp,
        signature.file.name,
        signature.line,
        f"{signature.result}({', '.join(str(p.type) for p in signature.parameters)})",
    )


def render(bodies: Sequence[Body], preamble: str, for_gpu: bool) -> str:
    return _wrapper_template().render(
        source_file=MAIN_NAME, bodies=bodies, preamble=preamble, for_gpu=for_gpu
    )


def _inputs(signature: Signature) -> tuple[int, ...]:
    kinds = [parameter.type for parameter in signature.parameters]
    # A bare address may point into any of the arrays.
    if any(kind.form is Form.ADDRESS for kind in kinds):
        return ()
    arrays = (Form.POINTER, Form.VIEW)
    return tuple(k for k, kind in enumerate(kinds) if kind.form in arrays and kind.const)


def _template_argument(parameter: TemplateParameter, value: TemplateValue) -> TemplateArgument:
    if value is None:
        text = str(parameter.default)
    elif isinstance(value, DType):
        text = value.cpp
    else:
        # The most negative integer has no literal.
        text = f"{value:d}ULL" if value >= 0 else f"{value + 1:d}LL - 1"
    value_type = parameter.value_type
    return TemplateArgument(parameter.name, value_type.cpp if value_type else None, text)


def _argument(parameter: Parameter) -> Argument:
    name, kind, default, _ = parameter
    element = kind.element if kind.form is Form.NUMBER else kind.qualified_element
    form, is_written = kind.form.name.lower(), kind.form in _ADDRESSES and not kind.const
    return Argument(name, form, kind.cpp, kind.cpp, element, kind.rank, default, is_written)


def _widened(parameter: Parameter, value: TemplateValue) -> Argument:
    """`value` is that of the template parameter which gives its type, if one does."""
    _, kind, default, _ = parameter
    wide = parameter._replace(
        type=kind._replace(element="float"), default=default and unrounded(default, kind.element)
    )
    narrow = kind._replace(element=value.cpp) if isinstance(value, DType) else kind
    return _argument(wide)._replace(
        declared=kind.cpp, narrow=narrow.qualified_element if kind.is_array else ""
    )


def unrounded(default: str, element: str) -> str:
    """A default argument in which a cast to this type, as in `T(1e-8)`, keeps float32's digits."""
    name = rf"(?<![\w:]){re.escape(element)}\b"
    casts = rf"(sizeof\s*\(\s*{name})|{name}(?=\s*[({{)])|(?<=static_cast)\s*<\s*{name}"
    wide = f"::mobula_ops::acc_t<{element}>"
    return re.sub(casts, lambda cast: cast[1] or cast[0].replace(element, wide), default)


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@functools.cache
def _wrapper_template() -> jinja2.Template:
    """Compiling this template would take a tenth of a first call, so its code is cached."""
    import jinja2

    environment, path = _environment(), INCLUDE_DIR.parent / "library.cpp.j2"

    def make(file: Path) -> None:
        file.write_bytes(marshal.dumps(environment.compile(path.read_text(), path.name)))

    with contextlib.suppress(FileNotFoundError):  # Another process may have just evicted it.
        if found := shortcut((sys.version, jinja2.__version__), ".pyc", make):
            code = marshal.loads(found.read_bytes())
            return jinja2.Template.from_code(environment, code, environment.globals)
    return template(path.name)


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2  # A warm start renders nothing, and should not wait for this import.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(INCLUDE_DIR.parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["string_literal"] = string_literal
    return environment
