"""Decides whether an ordinary source gets mobula/cuda/words.h, which few sources need."""

from __future__ import annotations

import re

from .signature import CUDA_NAMESPACE
from .source import Source
from .tokens import lexemes

_SCALARS = ("char", "short", "int", "long", "longlong")
# A source's own type of such a name wins over ours. Its own function does so without help.
TYPE_NAMES = {
    *(f"{sign}{name}{k}" for sign in ("", "u") for name in _SCALARS for k in range(1, 5)),
    *(f"{name}{k}" for name in ("float", "double") for k in range(1, 5)),
    *("dim3", "half2", "nv_bfloat16", "nv_bfloat162"),
}
_WORD = (
    r"__(host|device|forceinline|align)__|make_\w+\d|CUDART_\w+|CUDA_KERNEL_ASSERT|C10_\w+"
    r"|(gpuA|a)tomic[A-Z]\w+|(rsqrt|rcbrt|rhypot|r?norm3d|normcdf|(sin|cos|sincos)pi)f?|fdividef"
    r"|__(ld|st|h|nv_bfloat|bfloat|low|high|float|double|u?int|u?short|ll2|longlong|[fd](add|sub|mul"
    r"|div|rcp|r?sqrt)|fma|(exp|log|sin|cos|tan|pow|saturate)\w*f|popc|clz|ffs|brev|u?mul)\w*"
    r"|h2?(exp|log|r?sqrt|rcp|sin|cos|tanh|floor|ceil|rint|trunc)\d*"
    r"|Half|BFloat16|(opmath|acc)_type|\w*TensorAccessor\d*"
)
# A source that includes the real thing needs no stand-in.
_REAL_HEADERS = rb'#\s*include\s*[<"](torch/|ATen/|c10/|vector_types|hip/)'


def include_for(source: Source) -> str:
    """The directive that goes before the source, or nothing."""
    texts = source.texts()
    if any(re.search(_REAL_HEADERS, x) for x in texts):
        return ""
    code = " ".join(x[0] for text in texts for x in lexemes(text.decode(errors="replace")))
    # Ours and std's have some of the same names, as in math::rsqrt.
    words = {*re.sub(r"\b(math|lanes|gradient) :: \w+", "", code).split()}
    is_used = words & TYPE_NAMES or any(map(re.compile(_WORD).fullmatch, words))
    return "#include <mobula/cuda/words.h>\n" if is_used and CUDA_NAMESPACE not in words else ""
