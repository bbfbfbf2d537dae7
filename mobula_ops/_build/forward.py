"""Has our own compiler read a library's kernels, and compiles the text that it prints for them."""

from __future__ import annotations

import contextlib
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .._compiler.request import ForwardSubject, Generated, Opaque, Place
from .._errors import CompileError
from .._source.facts import Facts
from .._source.scanning import facts_of
from .._source.signature import Signature
from . import formulas
from .compiler import Compiled, compile_library
from .expansion import expanded
from .request import Request
from .threads import with_thread_rule
from .widening import widened_parameters
from .wrapper import Body, make_entry, render

_log = logging.getLogger("mobula_ops")
_OUR_FAULT = (
    "The toolkit's own text of a kernel does not compile, so the author's text runs instead. That "
    "is a fault in the toolkit, and not in the kernel. Please report it."
)


def compile_request(request: Request, folder: Path) -> tuple[Compiled, list[Facts]]:
    """Gives the library, which is inside the empty `folder`, and each of its functions' facts."""
    if (element := request.element) and element.is_derivative:
        return _compiled(request, [formulas.derivative(request, element, folder)], folder)
    unread = [None] * len(request.functions)
    readings: Sequence[Generated | Opaque | None] = unread
    if request.functions[0].signature.is_cuda:
        return _compiled(request, _read_cuda(request, folder), folder)
    if request.settings.rewrites and not request.stated_facts:
        with contextlib.suppress(CompileError):  # Compiling the source will report it better.
            readings = read_forward(request, folder)
    try:
        return _compiled(request, readings, folder)
    except CompileError as error:
        if not any(isinstance(reading, Generated) for reading in readings):
            raise
        failure = error
    # If the fault is the author's, this raises an error that speaks only of their own text.
    compiled = _compiled(request, unread, folder)
    _log.warning("%s\n%s", _OUR_FAULT, failure)
    return compiled


def read_forward(request: Request, folder: Path) -> list[Generated | Opaque]:
    """Gives the printed text of each function, or else the reason why it is opaque.

    The answers have the compiler's names for the author's files, which `Source.relabel` replaces.
    """
    if request.element:
        return [formulas.read_element(request, request.element, folder)]
    kernels = [x for x in request.functions if x.signature.is_kernel]
    found = []
    if kernels:
        from .._compiler.pipeline import generate_forward  # This loads libclang.

        own = Path(tempfile.mkdtemp(dir=folder))
        unit, _ = expanded(request._replace(functions=kernels), own, is_forward=True)
        device = request.settings.device
        subjects = [
            ForwardSubject(x.cpp_name, _place(x), x.parameters, device=device) for x, _ in kernels
        ]
        found = generate_forward(unit, subjects)
    reason = "it is a MOBULA_FUNC, and not a MOBULA_KERNEL"
    return [
        found.pop(0) if x.is_kernel else Opaque(_place(x), reason) for x, _ in request.functions
    ]


def _read_cuda(request: Request, folder: Path) -> list[Generated | Opaque]:
    """A CPU can run only the text that our compiler prints for a `__global__` function."""
    (reading,) = readings = read_forward(request, folder)
    if isinstance(reading, Opaque) and request.settings.backend == "cpu":
        place = request.source.relabel(f"{reading.place.file}:{reading.place.line}")
        raise CompileError(
            f"{place}: {request.title} cannot run on a CPU, because {reading.reason}."
        )
    return readings


def _place(signature: Signature) -> Place:
    return Place(signature.file.name, signature.line)


def _compiled(
    request: Request, readings: Sequence[Generated | Opaque | None], folder: Path
) -> tuple[Compiled, list[Facts]]:
    source, toolchain, bodies = request.source, request.toolchain, []
    for_gpu = toolchain.backend != "cpu"
    for function, reading in zip(request.functions, readings, strict=True):
        printed, facts = "", request.stated_facts
        if isinstance(reading, Generated):
            printed, facts = reading.text, reading.facts
        facts = facts or facts_of(source, [function.signature.cpp_name], request.own_names)
        if element := request.element:
            printed = formulas.start(request, printed)
            facts = element.in_loop(facts)
        elif not request.stated_facts:
            facts = with_thread_rule(facts, function, reading, for_gpu)
        if not (printed or function.signature.is_cuda):
            facts = facts._replace(widened=widened_parameters(request, function, facts))
        bodies.append(Body(make_entry(*function, facts.widened, bool(printed)), facts, printed))
    wrapper = render(bodies, request.preamble, for_gpu)
    all_facts, own = [body.facts for body in bodies], Path(tempfile.mkdtemp(dir=folder))
    return compile_library(source, all_facts, wrapper, toolchain, own, request.title), all_facts
