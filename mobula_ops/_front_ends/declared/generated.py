"""Finds the generated kernel for one derivative of one specialisation of an author's kernel."""

from __future__ import annotations

import json
from typing import NamedTuple

from ..._build.gradients import derivative_source
from ..._build.toolchain import Settings
from ..._build.wrapper import TemplateValue
from ..._compiler import request
from ..._compiler.request import Argument, Derivative, Generated, Subject
from ..._dtypes import INT64
from ..._errors import CompileError
from ..._kernels.collection import Kernels
from ..._kernels.deduction import resolve
from ..._kernels.kernel import Kernel
from ..._kernels.shapes import Length
from ..._prebuilt import known
from ..._source.source import Source
from .forward import Forward

# The one that a bundle holds for all first gradients. It skips the gradients that are null.
GENERAL = Derivative((), is_reverse=True, wanted=None)


class Variant(NamedTuple):
    """An operator's forward kernel, with everything else that decides its derivatives' text."""

    forward: Forward
    # The forward kernel's template arguments.
    values: tuple[TemplateValue, ...]
    hidden_outputs: int
    settings: Settings

    def subject(self) -> Subject:
        interface = self.forward.interface
        signature = interface.kernel
        pairs = zip(signature.templates, self.values, strict=True)
        choices = tuple((template.name, x) for template, x in pairs if x is not None)
        dtypes = resolve(signature, [None] * len(signature.parameters), choices).dtypes
        visible = interface.outputs[: len(interface.outputs) - self.hidden_outputs]
        arguments = []
        for parameter, dtype in zip(signature.parameters, dtypes, strict=True):
            argument = Argument(parameter.name, dtype or INT64)
            array = interface.arrays.get(parameter.name)
            if array in interface.inputs:
                argument = argument._replace(kind="optional" if parameter.accepts_none else "input")
            elif array:
                has_gradient = array in visible and argument.dtype.is_float
                argument = argument._replace(kind="output" if has_gradient else "scratch")
            arguments.append(argument._replace(axes=array and tuple(map(_plain, array.lengths))))
        others = sorted(interface.lengths - interface.keywords.keys())
        return Subject(
            signature.name,
            (*arguments, *(Argument(name, INT64) for name in others)),
            tuple(sorted(interface.never_negative)),
            tuple((name, x) for name, x in choices if isinstance(x, int)),
            signature.is_kernel,
        )

    def kernel(self, derivative: Derivative) -> Kernel:
        """A bundle's general kernel serves for any first gradient."""
        stored = derivative if derivative.tangents else GENERAL
        bundled = None if self.settings.debug else self._bundled(stored)
        kernel = kernel_in(bundled or self.generated(derivative))
        for listener in known.derivative_listeners:
            listener(self, stored, kernel)
        return kernel

    def generated(self, derivative: Derivative) -> Generated:
        kernel, settings = self.forward.kernel, self.settings
        if kernel._signature.takes_stream:
            raise CompileError(
                f"{kernel._signature.place}: the gradient cannot be derived, because "
                f"{kernel.__name__} launches GPU work of its own. Pass a kernel as `backward=`."
            )
        settings = settings.for_host() if self._backend == "cpu" else settings
        unit = kernel._units[self._backend]
        unit.refuse_changed_headers()
        signature = unit.contents.signatures[kernel.__name__]
        built = unit.request([signature], self.values, settings)
        return derivative_source(built, self.subject(), derivative)

    def bundled_name(self, derivative: Derivative) -> str:
        """The file that holds a derivative's text. This is part of a bundle's format."""
        from ..._prebuilt.bundle import entry_name, fingerprint

        kernel, signature = self.forward.kernel, self.forward.interface.shapes.text
        entry = entry_name(kernel.__name__, self.values)
        variety: list[object] = [entry, signature, self.hidden_outputs, self._backend]
        if derivative.tangents:
            variety += [derivative.tangents, derivative.is_reverse, derivative.wanted]
        return f"gradient-{fingerprint(kernel._units.source, json.dumps(variety))}.cpp"

    @property
    def _backend(self) -> str:
        """The back end for which the source is read. Most sources are the same for all."""
        return self.settings.backend if self.forward.kernel._units["cpu"].is_specific else "cpu"

    def _bundled(self, derivative: Derivative) -> Generated | None:
        for bundle in known.bundles():
            if found := bundle.generated(self.bundled_name(derivative)):
                return found
        return None


def kernel_in(generated: Generated) -> Kernel:
    (kernel,) = vars(Kernels(Source(generated.text, None, (), ()), facts=generated.facts)).values()
    return kernel  # type: ignore[no-any-return]


def _plain(length: Length) -> request.Length:
    if length.operation:
        return length.operation, *map(_plain, length.operands)
    return length.text if length.is_name else int(length.text)
