"""Has our own compiler read a forward kernel and print it."""

from __future__ import annotations

import tempfile
from pathlib import Path

from .._compiler.pipeline import generate_forward
from .._compiler.request import ForwardSubject, Generated, Opaque, Place
from .._source.signature import Signature
from .expansion import expanded
from .library import Request
from .toolchain import Toolchain


def forward_source(request: Request, host: Toolchain, signature: Signature) -> Generated | Opaque:
    """`request` builds this kernel alone from the author's text. `host` is the CPU's toolchain.

    The answer has the compiler's names for the author's files, which `Source.relabel` replaces.
    """
    place = Place(signature.file.name, signature.line)
    if not signature.is_kernel:
        return Opaque(place, "it is a MOBULA_FUNC, and not a MOBULA_KERNEL")
    with tempfile.TemporaryDirectory() as folder:
        unit, _ = expanded(request, host, Path(folder), is_forward=True)
    return generate_forward(unit, ForwardSubject(signature.name, place, signature.parameters))
