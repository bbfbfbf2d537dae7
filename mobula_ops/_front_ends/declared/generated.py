"""Finds the generated kernel for one derivative of one specialisation of an author's kernel."""

from __future__ import annotations

import itertools
import json
from typing import Any, NamedTuple

from ..._build.gradients import derivative_source
from ..._build.library import Library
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
from ..._kernels.unit import Units
from ..._prebuilt import known
from ..._source.facts import Facts
from ..._source.source import Source
from .forward import Forward

# The one that a bundle holds for all first gradients. It skips the gradients that are null.
GENERAL = Derivative((), is_reverse=True, wanted=None)
# The forward kernel that also gives the residuals.
WITH_RESIDUALS = Derivative((), is_reverse=False, has_residuals=True)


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
                start = interface.start_of(array.name, argument.dtype)
                argument = argument._replace(
                    kind="output" if has_gradient else "scratch", start=start
                )
            arguments.append(argument._replace(axes=array and tuple(map(_plain, array.lengths))))
        others = sorted(interface.lengths - interface.keywords.keys())
        return Subject(
            signature.name,
            (*arguments, *(Argument(name, INT64) for name in others)),
            tuple(sorted(interface.never_negative)),
            tuple((name, x) for name, x in choices if isinstance(x, int)),
            signature.is_kernel,
            tuple((x.name, _plain(x.length)) for x in interface.shapes.definitions),
        )

    def kernel(self, derivative: Derivative) -> Kernel:
        """A bundle's general kernel serves for any first gradient."""
        if derivative.has_residuals:
            return self.built(derivative)
        stored = derivative if derivative.tangents else GENERAL
        kernel = self._bundled(stored, is_outdated=False) or self._derived(derivative, stored)
        for listener in known.derivative_listeners:
            listener(self, stored, kernel)
        return kernel

    def residual_facts(self) -> Facts | None:
        """Those of the forward kernel with residuals. A bundle's user must need no compiler."""
        if self._is_in_outdated_bundle or self._bundled(GENERAL, is_outdated=False):
            return None
        return self.generated(WITH_RESIDUALS).facts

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
        return derivative_source(built, self.subject(), derivative, self.settings.device)

    def built(self, derivative: Derivative) -> Kernel:
        """The kernel in the generated text, whatever a bundle may hold."""
        generated, kernel = self.generated(derivative), self.forward.kernel
        source = Source(generated.text, None, (), ())
        if generated.facts and generated.facts.needs_authors_source:
            source = kernel._units.source
            source = source._replace(text=f"{source.text}\n\n{generated.text}")
        name = derivative.kernel_name(kernel.__name__)
        return vars(Kernels(source, facts=generated.facts))[name]  # type: ignore[no-any-return]

    def bundled_key(self, derivative: Derivative, backend: str) -> str:
        """What a bundle knows a derivative by. This is part of a bundle's format."""
        from ..._prebuilt.bundle import entry_name, fingerprint

        kernel, signature = self.forward.kernel, self.forward.interface.shapes.text
        entry = entry_name(kernel.__name__, self.values)
        variety: list[object] = [entry, signature, self.hidden_outputs, backend]
        if derivative.tangents:
            variety += [derivative.tangents, derivative.is_reverse, derivative.wanted]
        source, launch = kernel._units.origin
        return fingerprint(source, launch + json.dumps(variety))

    @property
    def _backend(self) -> str:
        """The back end for which the source is read. Most sources are the same for all."""
        return self.settings.backend if self.forward.kernel._units["cpu"].is_specific else "cpu"

    @property
    def _is_in_outdated_bundle(self) -> bool:
        identity = self.forward.kernel._units.identity
        return any(x.is_outdated and x.has(identity) for x in known.bundles())

    def _derived(self, derivative: Derivative, stored: Derivative) -> Kernel:
        """An outdated bundle's kernel serves only if a new one cannot be built."""
        try:
            kernel = self.built(derivative)
            if self._is_in_outdated_bundle:
                kernel._units.function(kernel._signature, (), self.settings)  # This builds it.
        except CompileError:
            if outdated := self._bundled(stored, is_outdated=True):
                return outdated
            raise
        return kernel

    def _bundled(self, derivative: Derivative, is_outdated: bool) -> Kernel | None:
        kernel = self.forward.kernel
        source, name = kernel._units.source, derivative.kernel_name(kernel.__name__)
        bundles = [x for x in known.bundles() if x.is_outdated == is_outdated]
        # A stored bundle may hold one text for all back ends, under the key of its reader.
        backends = dict.fromkeys((self.settings.backend, self._backend))
        for bundle, backend in itertools.product(bundles, backends):
            key = self.bundled_key(derivative, backend)
            if found := bundle.derivative(source, kernel._units.identity, key, name, self.settings):
                units = _BundledUnits(*found)
                return Kernel(units, units.signatures[name])
        return None


class _BundledUnits(Units):
    """A kernel's declaration and its library. There is no source to build for other settings."""

    def __init__(self, declaration: Source, library: Library) -> None:
        super().__init__(declaration, facts=library.facts[0] if library.facts else None)
        self._library = library

    def _find_or_compile(self, *specialisation: Any) -> tuple[Library, int]:
        return self._library, 0


def _plain(length: Length) -> request.Length:
    if length.operation:
        return length.operation, *map(_plain, length.operands)
    return length.text if length.is_name else int(length.text)
