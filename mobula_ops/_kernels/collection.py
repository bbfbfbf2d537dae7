"""All the kernels of one source, as the attributes of an object."""

from __future__ import annotations

from .. import _upward
from .._namespace import Namespace
from .._source.facts import Facts
from .._source.source import Source
from .kernel import Kernel
from .unit import Units


class Kernels(Namespace, _upward.Stored):
    """The kernels of one source."""

    __slots__ = ("_mobula_unit",)

    def __init__(
        self, source: Source, origin: tuple[Source, str] | None = None, facts: Facts | None = None
    ) -> None:
        units = self._mobula_unit = Units(source, origin, facts)
        kernels = {
            name: Kernel(units, signature)
            for name, signature in units.signatures.items()
            if name not in units.unreadable
        }
        super().__init__(f"kernels of {source.file.label}", kernels, units.unreadable)
