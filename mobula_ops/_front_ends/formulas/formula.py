"""A formula, and the kernels that are generated from it as calls need them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._arrays import zeros
from ..._build.wrapper import template
from ..._dtypes import DTYPES, DType
from ..._errors import CompileError
from ..._kernels.collection import Kernels
from ..._kernels.kernel import Kernel
from ..._memory.protocol import Array, Shape
from ..._memory.registry import memory_adapter_of
from ..._source.formula import read_formula
from ..._source.source import Source
from ...templates import INCLUDE_DIR
from .layout import plan

_PRELUDE = ("-include", "mobula/elementwise.h")
_ADVICE = (
    "\nIn a formula, T is a number that carries its derivatives. It has arithmetic, comparisons, "
    "mobula::math and most of <cmath>, and does not convert to float, so helpers must be templates."
)


@dataclass(frozen=True)
class Argument:
    """What the generated kernel is told about one parameter."""

    name: str
    # The C++ type, unless it is T.
    fixed_type: str | None
    # The C++ type of an array's elements, unless it is the result's.
    storage: str | None
    is_array: bool
    repeats: bool
    # C++ text, if the value is compiled in.
    constant: str | None
    # Bit k is set if the formula's k-th differentiation is by this parameter.
    levels: int
    # Its place among the wanted gradients, or -1.
    direction: int


class Formula:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.signature = read_formula(source)
        self.names = [parameter.name for parameter in self.signature.parameters]
        # pow(x, 2) is many times as quick if the compiler knows of the 2.
        self._has_powers = re.search(r"\bpow\s*\(", source.text) is not None
        self._kernels: dict[object, Kernel] = {}

    def __reduce__(self) -> Any:
        """cloudpickle stores this with a class that derives from a formula."""
        return Formula, (self.source,)

    def run(
        self,
        values: Sequence[Any],
        shapes: Sequence[Shape | None],
        order: Sequence[int],
        result: Array,
        is_on_cpu: bool,
        dtypes: Mapping[int, DType],
        gradients: dict[int, Array] | None = None,
    ) -> None:
        """Writes `result`, or else reads it as the output's gradient and writes `gradients`.

        A value is an array, a number, or None for its default. `order` lists the inputs by which
        the formula is differentiated first. `dtypes` has the inputs' dtypes that differ from the
        result's.
        """
        layout, gradients = plan(tuple(result.shape), tuple(shapes)), gradients or {}
        threads = layout.tasks if is_on_cpu else layout.packs(_item_size(result))
        passed: list[Any] = [threads, layout.axis, layout.tasks, *layout.lengths]
        forms = []
        for value, shape, mask in zip(values, shapes, layout.masks, strict=True):
            if shape is not None:
                forms.append("whole" if mask is None else "repeated")
                passed += [value] if mask is None else [value, mask]
            elif value is None or (self._has_powers and value == 2):
                forms.append("default" if value is None else "two")
            else:
                forms.append("number")
                passed.append(value)
        for k, dtype in dtypes.items():
            forms[k] += f" {dtype}"
        sums = {}
        for k, gradient in gradients.items():
            if (mask := layout.masks[k]) is None:
                passed.append(gradient)
            else:
                copies = layout.copies(mask, is_on_cpu)
                sums[k] = zeros((copies, *gradient.shape), like=result, dtype="float64")
                passed += [sums[k], copies]
        key = (len(layout.lengths), tuple(forms), tuple(order), tuple(gradients))
        try:
            (self._kernels.get(key) or self._kernel(*key))(*passed, result)
        except CompileError as error:
            if "Dual<" in str(error):
                raise CompileError(f"{error}{_ADVICE}") from None
            raise
        for k, parts in sums.items():
            _sums().total(math.prod(parts.shape[1:]), parts.shape[0], parts, gradients[k])

    def dense_kernel(self, is_backward: bool) -> Kernel:
        """The kernel for a call in which every argument of type T is an array of one shape."""
        parameters = self.signature.parameters
        arrays = tuple(k for k, p in enumerate(parameters) if p.type.template)
        forms = tuple("whole" if p.type.template else "number" for p in parameters)
        return self._kernel(1, forms, (), arrays if is_backward else ())

    def _kernel(
        self, rank: int, forms: tuple[str, ...], order: tuple[int, ...], wanted: tuple[int, ...]
    ) -> Kernel:
        arguments = []
        for k, parameter in enumerate(self.signature.parameters):
            form, _, dtype = forms[k].partition(" ")
            fixed_type = None if parameter.type.template else parameter.type.element
            argument = Argument(
                parameter.name,
                fixed_type,
                DTYPES[dtype].cpp if dtype else fixed_type,
                form in ("whole", "repeated"),
                form == "repeated",
                {"default": parameter.default, "two": "2"}.get(form),
                sum(1 << level for level, by in enumerate(order) if by == k),
                wanted.index(k) if k in wanted else -1,
            )
            arguments.append(argument)
        text = template("elementwise.cpp.j2").render(
            formula=self.signature, arguments=arguments, rank=rank, order=len(order)
        )
        source = self.source
        kernels = Kernels(
            source._replace(text=f"{source.text}\n{text}", flags=source.flags + _PRELUDE),
            origin=(source, repr((rank, forms, order, wanted))),
        )
        kernel = self._kernels[rank, forms, order, wanted] = getattr(kernels, self.signature.name)
        return kernel  # type: ignore[no-any-return]


def _item_size(array: Array) -> int:
    return memory_adapter_of(array).describe(array).dtype.numpy.itemsize


@functools.cache
def _sums() -> Kernels:
    text = (INCLUDE_DIR.parent / "elementwise_sums.cpp").read_text()
    return Kernels(Source(text, None, (), ()), origin=(Source("", None, (), ()), "sums"))
