"""Imports MXNet 1.9.1 on versions of NumPy and Python that came after it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

_REMOVED_VALUES = {
    "bool": np.bool_,
    "Inf": np.inf,
    "PINF": np.inf,
    "NINF": -np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
    "PZERO": 0.0,
    "NZERO": -0.0,
}
_RENAMED_FUNCTIONS = {"alltrue": "all", "sometrue": "any", "product": "prod", "round_": "round"}
_REMOVED_FUNCTIONS = ("in1d", "msort", "trapz", "mirr", "npv", "pmt", "ppmt", "pv", "rate")


def import_mxnet() -> Any:
    """Returns the `mxnet` module, also on NumPy 1.24 and later. NumPy is left as it was."""
    if "mxnet" in sys.modules:
        return importlib.import_module("mxnet")
    old_names = {
        **_REMOVED_VALUES,
        **{name: _stand_in(name) for name in (*_RENAMED_FUNCTIONS, *_REMOVED_FUNCTIONS)},
    }
    missing = {name: value for name, value in old_names.items() if name not in vars(np)}
    vars(np).update(missing)
    try:
        with _distutils(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            mxnet = importlib.import_module("mxnet")
    finally:
        for name in missing:
            delattr(np, name)
    if "bool" in missing:
        _lend_old_numpy(missing)
    return mxnet


def _stand_in(name: str) -> Callable[..., Any]:
    """A new function each time, because MXNet keys a table by them."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if name not in _RENAMED_FUNCTIONS:
            raise NotImplementedError(f"NumPy {np.__version__} no longer has {name}.")
        return getattr(np, _RENAMED_FUNCTIONS[name])(*args, **kwargs)

    function.__name__ = name
    return function


def _lend_old_numpy(missing: dict[str, Any]) -> None:
    """MXNet goes on using `np.bool`, so its own modules get a NumPy that has it."""
    old_numpy = ModuleType("numpy")
    vars(old_numpy).update(vars(np), **missing)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "mxnet":
            members = vars(module)
            members.update({key: old_numpy for key, value in members.items() if value is np})


@contextlib.contextmanager
def _distutils() -> Iterator[None]:
    """Python 3.12 dropped it, and MXNet wants one class to compare versions with."""
    if importlib.util.find_spec("distutils"):
        yield
        return
    version = ModuleType("distutils.version")
    numbers = lambda text: tuple(map(int, re.findall(r"\d+", text)))  # noqa: E731
    vars(version).update(LooseVersion=numbers, StrictVersion=numbers)
    stand_ins = {"distutils": ModuleType("distutils"), "distutils.version": version}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
