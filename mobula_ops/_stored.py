"""How kernels and operators are pickled.

Pickles name this module and `restore`, so neither may move. Each holds a format version and a
record of plain values; tests/fixtures/ has a pickle of every version, which must go on opening.
"""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import MissingFileError, MobulaError
from ._source.source import Source
from ._source.text import decode, read_bytes
from .op_library import LIBRARY_DIR

if TYPE_CHECKING:
    from ._operators.operator import Operator
    from ._operators.parameters import Parameters

FORMAT_VERSION = 2
# A record has the version that brought its kind, so that the oldest release possible can read it.
_VERSIONS = {"formula": 2}

Recipe = tuple[Callable[..., Any], tuple[int, str, dict[str, Any]]]


class RestoreError(MobulaError, pickle.UnpicklingError):
    """What a pickle refers to cannot be found."""


# Operators whose classes cannot be imported. Their pickles open in this process and its forks.
_local_operators: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()


def kernel_recipe(source: Source, name: str | None) -> Recipe:
    """With no name, for all the source's kernels."""
    fields = {"text": source.text, "path": source.path, "flags": source.flags}
    return _recipe("kernel", name=name, folders=source.folders, **fields)


def folder_recipe(path: str) -> Recipe:
    return _recipe("folder", path=_portable(path))


def operator_recipe(operator: Operator) -> Recipe:
    from ._loading.packages import folder_of, operators_of

    name, cls = operator.__name__, operator._definition.authored
    folder = folder_of(cls.__module__)
    if folder is not None and name in operators_of(cls.__module__):
        return _recipe("folder operator", path=_portable(folder), name=name)
    if formula := vars(cls).get("_mobula_formula"):
        source = formula.source
        return _recipe(
            "formula", text=source.text, flags=source.flags, folders=source.folders, name=name
        )
    if _class_of(_find(cls.__module__, cls.__qualname__)) is cls:
        return _recipe("module operator", module=cls.__module__, path=cls.__qualname__, name=name)
    import uuid

    token = next((k for k, v in _local_operators.items() if v is operator), uuid.uuid4().hex)
    _local_operators[token] = operator
    return _recipe("local operator", token=token, name=name)


def instance_recipe(
    operator: Operator, array_type: type, parameters: Parameters, attributes: Mapping[str, Any]
) -> Recipe:
    arguments = {"args": tuple(parameters.args), "kwargs": dict(parameters.kwargs)}
    return _recipe(
        "instance",
        operator=operator,
        array_type=array_type,
        attributes=dict(attributes),
        **arguments,
    )


def restore(version: int, kind: str, record: dict[str, Any]) -> Any:
    if version > FORMAT_VERSION:
        raise RestoreError(
            f"This pickle has format {version}, and this release of mobula_ops reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    return _RESTORERS[kind](**record)


def _recipe(kind: str, **record: Any) -> Recipe:
    return restore, (_VERSIONS.get(kind, 1), kind, record)


def _portable(folder: str) -> str:
    """A built-in goes by its bare name, since another installation lies elsewhere."""
    return os.path.basename(folder) if os.path.dirname(folder) == LIBRARY_DIR else folder


def _find(module: str, path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def _class_of(found: Any) -> Any:
    """A class's name usually stands for the operator that `register` made from it."""
    return found._definition.authored if hasattr(found, "_definition") else found


def _restore_kernel(name: str | None, text: str, path: str | None, flags: Any, folders: Any) -> Any:
    from ._loading.sources import Kernels

    # Like a Python function, a kernel is what its file now says. The text is for when that is gone.
    if path is not None and os.path.isfile(path):
        text = decode(read_bytes(path), path)
    kernels = Kernels(Source(text, path, flags, folders))
    return kernels if name is None else getattr(kernels, name)


def _restore_folder(path: str, publishes: bool = True) -> Any:
    from ._loading.folders import load_folder

    return load_folder(os.path.join(LIBRARY_DIR, path), publishes=publishes)


def _restore_folder_operator(path: str, name: str) -> Any:
    from ._loading.packages import folder_of
    from ._loading.published import OPERATORS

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
    from ._loading.published import OPERATORS
    from ._operators.operator import Operator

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
    return Operator(cls, name)


def _restore_formula(text: str, flags: Any, folders: Any, name: str) -> Any:
    from ._elementwise.operator import restored

    return restored(Source(text, None, flags, folders), name)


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
    "folder": _restore_folder,
    "folder operator": _restore_folder_operator,
    "module operator": _restore_module_operator,
    "formula": _restore_formula,
    "local operator": _restore_local_operator,
    "instance": _restore_instance,
}
