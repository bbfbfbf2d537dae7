"""Has our own compiler print the function that a formula's kernel runs for its elements."""

from __future__ import annotations

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from .._compiler.ops import OPS, functions_in
from .._compiler.request import ForwardSubject, Generated, Opaque, Place
from .._errors import CompileError
from .._source.signature import Form, Parameter, Signature
from .._source.text import encode
from .expansion import expanded
from .request import Element, Function, Request
from .wrapper import template


def read_element(
    request: Request, element: Element, folder: Path, is_exact: bool = True
) -> Generated | Opaque:
    """`is_exact` is that of `ForwardSubject`."""
    from .._compiler.pipeline import generate_element  # This loads libclang.

    signature = _declaration(element.formula)
    storage: Any = request.functions[0].values[0]
    # All the kernels of a formula give the same unit here, so it is parsed once for each precision.
    request = request._replace(
        source=request.source._replace(text=element.text),
        functions=[Function(signature, [storage.accumulator])],
    )
    unit, _ = expanded(request, Path(tempfile.mkdtemp(dir=folder)), is_forward=is_exact)
    unit = unit._replace(text=encode(_start(loop="", printed="")) + unit.text)
    place = Place(signature.file.name, signature.line)
    name, parameters = signature.cpp_name, signature.parameters
    subject = ForwardSubject(name, place, parameters, is_exact, True, request.settings.device)
    return generate_element(unit, subject, element.order, element.wanted, element.arrays(storage))


def derivative(request: Request, element: Element, folder: Path) -> Generated:
    """The author's text can stand in for a formula's value, but not for a derivative."""
    reading = read_element(request, element, folder)
    if isinstance(reading, Opaque):
        reading = read_element(request, element, folder, is_exact=False)
    if isinstance(reading, Opaque):
        file, line = reading.place
        raise CompileError(
            f"{request.source.relabel(file)}:{line}: the gradient cannot be derived, because "
            f"{reading.reason}. Rewrite that, or derive a class with a `backward` of your own."
        )
    return reading


def start(request: Request, printed: str) -> str:
    """What a build puts before the source. With no `printed` function, the author's runs."""
    return _start("loop.h" if request.toolchain.backend == "cpu" else "gpu_loop.h", printed)


def _start(loop: str, printed: str) -> str:
    ours, standard = (
        [OPS[x] for x in sorted(functions_in(namespace)) if callable(OPS[x].derivative)]
        for namespace in ("math", "std")
    )
    text = template("elementwise_start.h.j2")
    return text.render(ours=ours, standard=standard, loop=loop, printed=printed)


def _declaration(formula: Signature) -> Signature:
    """That of the function in templates/elementwise_value.cpp.j2."""
    numbers = [Parameter(x.name, x.type._replace(reference="")) for x in formula.parameters]
    result = Parameter("mobula_value", formula.result._replace(form=Form.POINTER, const=False))
    return dataclasses.replace(formula, cpp_name="mobula_element", parameters=(*numbers, result))
