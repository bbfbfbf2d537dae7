"""How kernels and operators are pickled.

Pickles name this module and `restore`, so neither may move. Each holds a format version, a kind,
and a dict of plain values. tests/fixtures/ has pickles of every version, which must go on opening.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import pickle
import uuid
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _by_value
from ._errors import MissingFileError, MobulaError, summary
from ._forms import fits
from ._front_ends.classes.class_record import operator_from_class
from ._front_ends.declared.definition import NO_LAUNCH, define
from ._front_ends.declared.formula_record import DeclaredFormula, Options
from ._front_ends.declared.kernel_record import DeclaredKernel
from ._front_ends.operator import Operator
from ._kernels.collection import Kernels
from ._kernels.cuda import CudaKernel
from ._kernels.kernel import Kernel
from ._loading.comments import as_stored, checked, unpickling
from ._loading.folders import LIBRARY_DIR, Folder, load_folder
from ._loading.packages import folder_of, operators_of
from ._loading.published import OPERATORS
from ._operators.record import Parameters
from ._source.cuda_declarations import is_cuda
from ._source.source import Source
from ._source.text import decode, read_bytes

FORMAT_VERSION = 5
# A pickle has the version that introduced its kind, so that older releases can read it too.
_VERSIONS = {"kernel operator": 3, "formula with options": 4, "CUDA kernel": 5, "CUDA operator": 5}

# The form of each field, in the notation of _forms.py.
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("module", "name", "path", "signature", "text", "token"), str),
    "args": tuple,
    "array_type": type,
    "attributes": {str: object},
    "backward": Kernel | CudaKernel | None,
    "declarations": [(str, object)],
    "flags": [str],
    "folders": [(str, str)],
    "geometry": ([str], [str], str),
    "kernel": Kernel | CudaKernel,
    "options": (bool, bool),
    "kwargs": {str: object},
    "operator": Operator,
    "overwrites": [str],
}

# What `__reduce__` returns.
Reduction = tuple[Callable[..., Any], tuple[int, str, Any]]


class RestoreError(MobulaError, pickle.UnpicklingError):
    """What a pickle refers to cannot be found."""


# Operators whose classes cannot be imported. Their pickles open in this process and its forks.
_local_operators: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()
# The operators of kernels that pickles have made, so that each is compiled and traced only once.
_restored: weakref.WeakValueDictionary[object, Operator] = weakref.WeakValueDictionary()


def reduce_for_pickle(value: Kernel | CudaKernel | Kernels | Folder | Operator) -> Reduction:
    if isinstance(value, Operator):
        return _reduce_operator(value)
    if isinstance(value, Folder):
        return _reduction("folder", path=_portable(value.path))
    if isinstance(value, Kernels):
        name, source = None, value._mobula_source
    else:
        name, source = value.__name__, value._source
    fields = {"text": source.text, "path": source.path, "flags": source.flags}
    kind = "CUDA kernel" if is_cuda(source) else "kernel"
    return _reduction(kind, name=name, folders=source.folders, **fields)


def _reduce_operator(operator: Operator) -> Reduction:
    name = operator.__name__
    cls: Any = operator._authored
    folder = folder_of(cls.__module__)
    if folder is not None and name in operators_of(cls.__module__):
        return _reduction("folder operator", path=_portable(folder), name=name)
    declared = _declared(operator)
    if isinstance(declared, DeclaredFormula):
        source = declared.formula.source
        fields = {"text": source.text, "flags": source.flags, "folders": source.folders}
        options = tuple(declared.options)
        return _reduction("formula with options", name=name, options=options, **fields)
    if isinstance(declared, DeclaredKernel):
        parts = declared.definition._replace(name=name)._asdict()
        if geometry := parts.pop("geometry"):
            return _reduction("CUDA operator", geometry=tuple(geometry), **parts)
        return _reduction("kernel operator", **parts)
    token = next((k for k, v in _local_operators.items() if v is operator), uuid.uuid4().hex)
    # `register` makes a further class for fixed parameters, which only the operator's name finds.
    has_fixed_parameters = "_mobula_fixed" in vars(cls) and OPERATORS.get(name) is operator
    kind, fields = "module operator", {"module": cls.__module__, "path": cls.__qualname__}
    if _class_of(_find(cls.__module__, cls.__qualname__)) is not cls:
        kind, fields = "local operator", {"token": token}
        if has_fixed_parameters:
            kind, fields = "module operator", {"module": "mobula_ops.op", "path": name}
    if kind == "module operator" and cls.__module__ != "__main__":
        return _reduction(kind, name=name, **fields)
    _local_operators[token] = operator
    return restore, (1, kind, _by_value.envelope({**fields, "name": name}, cls, token))


def reduce_instance(
    operator: Operator, array_type: type, parameters: Parameters, attributes: Mapping[str, Any]
) -> Reduction:
    return _reduction(
        "instance",
        operator=operator,
        array_type=array_type,
        attributes=dict(attributes),
        args=tuple(parameters.args),
        kwargs=dict(parameters.kwargs),
    )


def restore(version: int, kind: str, fields: Any) -> Any:
    if type(version) is int and version > FORMAT_VERSION:
        raise RestoreError(
            f"This pickle has format {version}, and this release of mobula_ops reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    if isinstance(fields, _by_value.Envelope):
        known = _local_operators.get(fields.token)
        return known or _local_operators.setdefault(fields.token, _by_value.opened(fields))
    if damage := _damage(version, kind, fields):
        raise RestoreError(f"This pickle's record of a kernel or an operator is damaged: {damage}.")
    return _RESTORERS[kind](**fields)


def _damage(version: Any, kind: Any, fields: Any) -> str | None:
    """What is wrong with the arguments of `restore`, if anything is."""
    if type(version) is not int or version < 1:
        return f"its format is {summary(version)}"
    if not (type(kind) is str and kind in _RESTORERS):
        return f"its kind is {summary(kind)}"
    try:
        inspect.signature(_RESTORERS[kind]).bind(**fields)
    except TypeError as error:
        return f"its fields do not fit a {kind} ({error})"
    for name, value in fields.items():
        may_be_none = kind in ("kernel", "CUDA kernel") and name in ("name", "path")
        if not (
            name in _FIELDS and (fits(value, _FIELDS[name]) or (value is None and may_be_none))
        ):
            return f"its field '{name}' is {summary(value)}"
    return None


def _reduction(kind: str, **fields: Any) -> Reduction:
    return restore, (_VERSIONS.get(kind, 1), kind, fields)


def _declared(operator: Operator) -> Any:
    """What made the operator, if it is a formula or a kernel's, and not a subclass of one."""
    return vars(operator._authored).get("_mobula_declared")


def _portable(folder: str) -> str:
    """A built-in folder is stored as its bare name, since it lies elsewhere on another machine."""
    return os.path.basename(folder) if os.path.dirname(folder) == LIBRARY_DIR else folder


def _find(module: str, path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, TypeError, ValueError):  # The last two are for a bad name.
        return None


def _class_of(found: Any) -> Any:
    """A class's name usually stands for the operator that `register` made from it."""
    return found._authored if isinstance(found, Operator) else found


def _source(text: str, path: str | None, flags: Any, folders: Any) -> Source:
    return Source(text, path, tuple(flags), tuple(map(tuple, folders)))


def _restore_kernel(name: str | None, text: str, path: str | None, flags: Any, folders: Any) -> Any:
    # Like a Python function, a kernel is what its file now says. The text is for when that is gone.
    source = _source(text, path, flags, folders)
    if path is not None and os.path.isfile(path):
        current = source._replace(text=decode(read_bytes(path), path))
        source = source if as_stored(current) == source else checked(current)
    kernels = Kernels(source)
    if units := kernels._mobula_unit:
        units.users = units.users.of_first_load()
    if name is not None and name not in {*vars(kernels), *kernels._mobula_unreadable}:
        raise RestoreError(f"This pickle needs the kernel {name}, which its source does not have.")
    return kernels if name is None else getattr(kernels, name)


def _restore_folder(path: str, publishes: bool = True) -> Any:
    with unpickling():
        return load_folder(os.path.join(LIBRARY_DIR, path), publishes=publishes)


def _restore_folder_operator(path: str, name: str) -> Any:
    try:
        return getattr(_restore_folder(path, publishes=False).op, name)
    except MissingFileError:
        # The folder has moved, and the program may have loaded it from its new place.
        loaded = OPERATORS.get(name)
        folder = loaded and folder_of(loaded.__module__)
        if folder and os.path.basename(folder) == os.path.basename(path):
            return loaded
    except AttributeError:
        pass
    raise RestoreError(
        f"This pickle needs the operator {name}, which is no longer in {path}. If that folder has "
        "moved, call mobula.op.load() on it first."
    )


def _restore_module_operator(module: str, path: str, name: str) -> Any:
    found = _find(module, path)
    cls = _class_of(found)
    if not isinstance(cls, type):
        raise RestoreError(
            f"This pickle needs the operator {name}, but its class {module}.{path} cannot be "
            "imported. Define it before unpickling."
        )
    for known in (found, OPERATORS.get(name)):
        if isinstance(known, Operator) and (_class_of(known), known.__name__) == (cls, name):
            return known
    return operator_from_class(cls, name)


def _restore_formula(text: str, flags: Any, folders: Any, name: str, options: Any) -> Any:
    source, known = _source(text, None, flags, folders), OPERATORS.get(name)
    options, theirs = Options(*options), known and _declared(known)
    is_formula = isinstance(theirs, DeclaredFormula)
    is_same = is_formula and (theirs.formula.source, theirs.options) == (source, options)
    return known if is_same else _unpublished(source, options, name)


def _restore_formula_without_options(text: str, flags: Any, folders: Any, name: str) -> Any:
    return _restore_formula(text, flags, folders, name, Options(keep_layout=False, autocast=True))


@functools.lru_cache(maxsize=256)
def _unpublished(source: Source, options: Options, name: str) -> Operator:
    return DeclaredFormula(source, options).operator(__name__, name)


def _restore_kernel_operator(
    kernel: Kernel | CudaKernel,
    signature: str,
    name: str,
    backward: Kernel | CudaKernel | None,
    overwrites: Any,
    declarations: Any,
    geometry: Any = NO_LAUNCH,
) -> Operator:
    definition = define(kernel, signature, name, backward, overwrites, dict(declarations), geometry)
    contents, known = definition.contents(), OPERATORS.get(name)
    theirs = known and _declared(known)
    if isinstance(theirs, DeclaredKernel) and theirs.definition.contents() == contents:
        return known  # type: ignore[no-any-return]
    if (operator := _restored.get(contents)) is None:
        operator = _restored[contents] = DeclaredKernel(definition).operator(__name__)
    return operator


def _restore_local_operator(token: str, name: str) -> Any:
    if token not in _local_operators:
        raise RestoreError(
            f"The operator {name} was defined inside a function, so its pickle opens only in the "
            "process that made it. Define it at the top of a module, or while its folder loads."
        )
    return _local_operators[token]


def _restore_instance(
    operator: Operator, args: Any, kwargs: Any, attributes: Any, array_type: type = np.ndarray
) -> Any:
    instance = operator[array_type](*args, **kwargs)
    for name, value in attributes.items():
        setattr(instance, name, value)
    return instance


_RESTORERS: dict[str, Callable[..., Any]] = {
    "kernel": _restore_kernel,
    "CUDA kernel": _restore_kernel,
    "folder": _restore_folder,
    "folder operator": _restore_folder_operator,
    "module operator": _restore_module_operator,
    "formula": _restore_formula_without_options,
    "formula with options": _restore_formula,
    "kernel operator": _restore_kernel_operator,
    "CUDA operator": _restore_kernel_operator,
    "local operator": _restore_local_operator,
    "instance": _restore_instance,
}
