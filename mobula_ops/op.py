"""`load`, `register`, and every operator that has been registered or is built in."""

import sys as _sys
from typing import Any as _Any

from ._loading import registration as _registration
from ._loading.folders import load
from ._loading.published import OPERATORS as _OPERATORS
from ._loading.registration import all_names as __dir__  # noqa: F401
from ._loading.registration import register

__all__ = ["load", "register"]


def __getattr__(name: str) -> _Any:
    """Python calls this if no operator has the name, or if several have."""
    return (
        _OPERATORS.find(name, _sys._getframe(1))
        or _sys.modules.get(f"{__name__}.{name}")  # MobulaOP had a module `mobula.op.custom`.
        or _registration.find_built_in(name)
    )
