"""`op.register`, `elementwise` and `from_kernel`, which make an operator and publish it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, overload

from .._errors import ArgumentTypeError, ArgumentValueError, summary
from .._front_ends.classes.class_record import operator_from_class
from .._front_ends.classes.fixed import with_fixed_parameters
from .._front_ends.operator import Operator
from .._kernels.cuda import CudaKernel
from .._kernels.kernel import Kernel
from .._operators.record import Record
from .._source.source import StrPath
from .folders import FOLDER_NAMES, LIBRARY_DIR, built_in_folder, load_folder
from .load_record import current_load
from .published import OPERATORS
from .sources import only_kernel, text_source

Sizes = int | str | Sequence[int | str]


@overload
def register(op_name: type | Operator, *, need_top_grad: bool = ..., **attrs: Any) -> Operator: ...
@overload
def register(
    op_name: str | None = None, *, need_top_grad: bool = ..., **attrs: Any
) -> Callable[[type], Operator]: ...
def register(op_name: Any = None, *, need_top_grad: bool = True, **attrs: Any) -> Any:
    """Makes an operator from a class, and publishes it in `mobula.op`.

    Write `@register`, or `@register("Name")`. `need_top_grad` is accepted and has no effect. Any
    other keyword goes to the constructor in every call, and a caller may not give it again.
    """
    if op_name is None or isinstance(op_name, str):
        return functools.partial(_register, name=op_name, attrs=attrs)
    return _register(op_name, None, attrs)


def elementwise(
    text: str,
    *,
    flags: Iterable[StrPath] = (),
    include_dirs: Iterable[StrPath] = (),
    keep_layout: bool = True,
    autocast: bool = True,
) -> Operator:
    """An operator from the last function in a C++ text, which computes one element.

    Its arguments are arrays, which broadcast, or numbers. The gradients are derived. Like a
    registered class, it is published in `mobula.op`, under the function's name.

    On PyTorch, the result has its inputs' order in memory, such as channels-last, unless
    `keep_layout` is False. With `autocast=False` the inputs keep their dtypes under torch.autocast.
    """
    from .._front_ends.declared.formula_record import DeclaredFormula, Options

    if not isinstance(text, str):
        raise ArgumentTypeError(f"elementwise() takes C++ text, not {summary(text)}.")
    source, options = text_source(text, flags, include_dirs), Options(keep_layout, autocast)
    for keyword, value in options._asdict().items():
        if type(value) is not bool:
            raise ArgumentTypeError(
                f"elementwise(): '{keyword}' must be True or False, not {summary(value)}."
            )
    if load_record := current_load.get():
        headers = source.headers()
        load_record.checks.append(lambda: source.headers() == headers)
    module = sys._getframe(1).f_globals.get("__name__", __name__)
    return _published(DeclaredFormula(source, options).operator(module))


def from_kernel(
    kernel: Kernel | CudaKernel | str,
    signature: str,
    *,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    shared: int | str = 0,
    name: str | None = None,
    backward: Kernel | CudaKernel | str | None = None,
    overwrites: Collection[str] = (),
    flags: Iterable[StrPath] = (),
    include_dirs: Iterable[StrPath] = (),
    publish: bool = True,
    **declarations: Any,
) -> Operator:
    """An operator from a kernel and the shapes of its arrays, as in "x[*n, c], w[c] -> y[*n, c]".

    `kernel` and `backward` are loaded kernels, or C++ texts that each hold one. Outputs start as
    zeros, except those in `overwrites`, whose every element the kernel must set before reading it.
    A `__global__` function also needs its `grid` and `block`, and perhaps the bytes of `shared`
    memory. Each size is an integer, or an expression as in the signature.
    Other keywords are what a class can declare, such as `hidden_outputs`. With `publish`, the
    operator appears in `mobula.op`, under `name` or else the kernel's name.
    """
    from .._front_ends.declared.definition import define
    from .._front_ends.declared.kernel_record import DeclaredKernel

    # These are read once, since they may be iterators and may serve two texts.
    options = text_source("", flags, include_dirs)
    if (flags or include_dirs) and not (isinstance(kernel, str) or isinstance(backward, str)):
        raise ArgumentValueError(
            "from_kernel(): `flags` and `include_dirs` apply only to C++ text. For a loaded "
            "kernel, give them to the function that loads it."
        )
    definition = define(
        only_kernel(kernel, "kernel", options),
        signature,
        name,
        None if backward is None else only_kernel(backward, "backward", options),
        overwrites,
        declarations,
        (grid, block, shared),
    )
    module = sys._getframe(1).f_globals.get("__name__", __name__)
    operator = DeclaredKernel(definition).operator(module)
    return _published(operator) if publish else operator


def _register(cls: Any, name: str | None, attrs: dict[str, Any]) -> Operator:
    if isinstance(cls, Operator):
        cls = cls._authored
    if not isinstance(cls, type):
        raise ArgumentTypeError(f"register() takes a class, not {summary(cls)}.")
    cls = with_fixed_parameters(cls, attrs) if attrs else cls
    return _published(operator_from_class(cls, cls.__name__ if name is None else name))


def _published(operator: Operator) -> Operator:
    name, module = operator.__name__, operator.__module__
    if name in ("", "load", "register") or name.startswith("__"):
        raise ArgumentValueError(f"An operator cannot be called {name!r} in mobula.op.")
    origin = getattr(sys.modules.get(module), "__file__", None) or module
    publish = functools.partial(OPERATORS.publish, name, operator, origin)
    load_record = current_load.get()
    if load_record:
        OPERATORS.define(name, operator, load_record.folder)
        load_record.operators[name] = operator
        load_record.publications.append(publish)
    if load_record is None or load_record.publishes:
        publish()
    return operator


def find_built_in(name: str) -> Operator:
    """Loads the built-in operator for `mobula.op.Name`, when nothing has that name yet."""
    if name not in FOLDER_NAMES.values() and (folder := built_in_folder(name)):
        operator: Operator = getattr(load_folder(folder, publishes=True).op, name)
        return operator
    return OPERATORS.refuse(name)  # type: ignore[no-any-return]


def published_record(name: str) -> Record | None:
    """The record of `mobula.op.Name`, if there is such an operator."""
    try:
        return (OPERATORS.get(name) or find_built_in(name))._record
    except AttributeError:
        return None


def all_names() -> list[str]:
    """The names for tab completion, including built-ins that have not been loaded."""
    renamed = {folder: name for name, folder in FOLDER_NAMES.items()}
    built_in = (renamed.get(name, name) for name in os.listdir(LIBRARY_DIR) if name[0].isupper())
    return sorted({"load", "register", *built_in, *OPERATORS.names()})
