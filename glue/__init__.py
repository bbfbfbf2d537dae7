"""The adapters that connect kernels and operators to array frameworks.

Only this package imports a framework, and only one that the user has imported already.
"""

from mobula_ops.glue import backend
from mobula_ops.glue.cstruct import register_cstruct
from mobula_ops.glue.mxnet_import import import_mxnet

__all__ = ["backend", "import_mxnet", "register_cstruct"]
