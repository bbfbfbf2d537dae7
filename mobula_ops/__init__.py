"""Write one C++ kernel, and get an autograd operator for NumPy, PyTorch and MXNet."""

import sys as _sys

from . import config, const, func, glue, op, testing, utils
from ._arrays import empty, matmul, size, zeros
from ._dtypes import bfloat16
from ._elementwise.operator import elementwise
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
from ._operators.numpy_gradients import vjp
from ._version import __version__

function = _sys.modules[f"{__name__}.function"] = func
operator = _sys.modules[f"{__name__}.operator"] = op

__all__ = [
    "ArgumentTypeError",
    "ArgumentValueError",
    "CacheError",
    "CompileError",
    "KernelError",
    "MobulaError",
    "MobulaWarning",
    "OperatorError",
    "__version__",
    "bfloat16",
    "config",
    "const",
    "elementwise",
    "empty",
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
    "vjp",
    "zeros",
]
