"""The kernels of every folder that `mobula.op.load` has loaded."""

import sys as _sys
from typing import Any as _Any

from ._loading.published import KERNELS as _KERNELS


def __getattr__(name: str) -> _Any:
    """Python calls this if no kernel has the name, or if several have."""
    return _KERNELS.find(name, _sys._getframe(1)) or _KERNELS.refuse(name)


def __dir__() -> list[str]:
    return _KERNELS.names()
