"""The adapters that connect kernels and operators to array frameworks.

Only this package imports a framework, and only one that the user has imported already.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from mobula_ops.glue import graphs as _graphs  # noqa: F401
from mobula_ops.glue.mxnet.importing import import_mxnet

if _TYPE_CHECKING:
    from mobula_ops.glue.hosted import HostAdapter, Step

__all__ = ["HostAdapter", "Step", "import_mxnet"]
# These are MobulaOP's names. The package _mobulaop puts them here.
__all__ += ["CUSTOM_OP_LIST", "backend", "register", "register_cstruct"]


def __getattr__(name: str) -> _Any:
    if name not in ("HostAdapter", "Step"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mobula_ops.glue import hosted  # Most programs never use it, and should not wait for it.

    return getattr(hosted, name)
