"""The kernels of every folder that `mobula.op.load` has loaded."""

from ._loading import published as _published

__getattr__ = _published.KERNELS.refuse
