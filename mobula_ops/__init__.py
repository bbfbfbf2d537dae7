"""Write one C++ kernel, and get an autograd operator for NumPy, PyTorch, MXNet and JAX."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import _forks, _moved, config, func, glue  # noqa: F401
from . import _version as version
from . import func as function
from ._dtypes import bfloat16
from ._errors import (
    ArgumentTypeError,
    ArgumentValueError,
    CacheError,
    CompileError,
    KernelError,
    MobulaError,
    MobulaWarning,
    OperatorError,
)
from ._loading.sources import load_file, load_source
from ._mobulaop import const, utils
from ._version import __version__

if _TYPE_CHECKING:
    from . import op, testing, vision
    from . import op as operator
    from ._arrays import empty, matmul, size, zeros
    from ._front_ends.classes.base import OperatorBase
    from ._loading.registration import elementwise, from_kernel
    from ._vjp import vjp

# These names are imported when they are first used, each from the module that is given here.
_LATER = {
    **dict.fromkeys(("empty", "matmul", "size", "zeros"), "._arrays"),
    "OperatorBase": "._front_ends.classes.base",
    **dict.fromkeys(("elementwise", "from_kernel"), "._loading.registration"),
    "op": ".op",
    "op_library": ".op_library",
    "operator": ".op",
    "testing": ".testing",
    "vision": ".vision",
    "vjp": "._vjp",
}


def __getattr__(name: str) -> _Any:
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _import_module(_LATER[name], __name__)
    return globals().setdefault(name, getattr(module, name, module))


def load_ipython_extension(shell: _Any) -> None:
    """What `%load_ext mobula_ops` calls."""
    from ._notebook import register

    register(shell)


def __dir__() -> list[str]:
    return [*__all__]


__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "CacheError",
    "CompileError",
    "KernelError",
    "MobulaError",
    "MobulaWarning",
    "OperatorBase",
    "OperatorError",
    "__version__",
    "bfloat16",
    "config",
    "const",
    "elementwise",
    "empty",
    "from_kernel",
    "func",
    "function",
    "glue",
    "load_file",
    "load_source",
    "matmul",
    "op",
    "operator",
    "size",
    "testing",
    "utils",
    "version",
    "vision",
    "vjp",
    "zeros",
]
