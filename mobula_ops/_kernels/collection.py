"""All the kernels of one source, as the attributes of an object."""

from __future__ import annotations

from collections.abc import Callable

from .. import _upward
from .._namespace import Namespace
from .._prebuilt import known
from .._source.cuda_declarations import is_cuda
from .._source.facts import Facts
from .._source.source import Source
from .cuda import CudaKernel, file_of
from .kernel import Kernel
from .unit import Units, is_unchanged


class Kernels(Namespace, _upward.Stored):
    """The kernels of one source."""

    __slots__ = ("_mobula_is_current", "_mobula_source", "_mobula_unit")
    # Whether loading the source again would give the same code.
    _mobula_is_current: Callable[[], bool]
    # A CUDA file has none, since each launch is compiled from a source of its own.
    _mobula_unit: Units | None

    def __init__(
        self, source: Source, origin: tuple[Source, str] | None = None, facts: Facts | None = None
    ) -> None:
        self._mobula_source, title = source, f"kernels of {source.file.label}"
        if not (origin or facts) and is_cuda(source):
            self._mobula_unit, headers, file = None, source.headers(), file_of(source)
            self._mobula_is_current = lambda: is_unchanged(source) and source.headers() == headers
            found = {x.name: CudaKernel(source, file, x) for x in file.kernels}
            unreadable = {name: source.relabel(x) for name, x in file.unreadable.items()}
            super().__init__(title, found, unreadable)
            for listener in known.cuda_listeners:
                listener(self)
            return
        units = self._mobula_unit = Units(source, origin, facts)
        self._mobula_is_current = units.is_current
        kernels = {
            name: Kernel(units, signature)
            for name, signature in units.signatures.items()
            if name not in units.unreadable
        }
        super().__init__(title, kernels, units.unreadable)
