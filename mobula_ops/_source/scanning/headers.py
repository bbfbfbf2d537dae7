"""Guesses which headers a source needs.

A source may use all the headers that MobulaOP included, but parsing them takes most of a build's
time. So the first attempt is a "lean" build, which leaves out the headers that the source does not
seem to use. A wrong guess is usually harmless: a name is missing, and the build is repeated with
every header. The patterns here only have to prevent a lean build that succeeds with a different
meaning, because it saw only part of an overload set or took another branch of an #if.
"""

from __future__ import annotations

import re

from ..own_names import MOBULAOP_MACROS, MOBULAOP_NAMES
from ..source import Source
from ..text import encode
from ..tokens import lexemes

LEAN_FLAG = "-DMOBULA_LEAN"

_CMATH = (
    rb"abs|fabs|min|max|clamp|a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1)?|log(?:10|2|1p|b)?|pow|sqrt|cbrt"
    rb"|hypot|erfc?|[lt]gamma|floor|ceil|trunc|l{0,2}(?:round|rint)|nearbyint|fmod|remainder|remquo"
    rb"|fm(?:a|ax|in)|fdim|copysign|nextafter|nexttoward|ldexp|frexp|modf|scalbl?n|ilogb|nan|div"
    rb"|is(?:nan|inf|finite|normal)|signbit|fpclassify"
)
_NEEDS_MATH = re.compile(
    rb"(?<!math::)(?<!>::)(?<!\.)\b(?:(?:abs|min|max)\b|(?:%b)[fl]?\s*[(<]"
    rb"|M_[A-Z0-9_]+\b|INFINITY|NAN\b|HUGE_VAL)" % _CMATH
)
_NEEDS_C_LIBRARY = re.compile(
    rb"\b(?:assert|s?n?printf|mem(?:cpy|set|move|cmp)|[mc]alloc|free|s?rand|strlen|ssize_t"
    rb"|(?:FLT|DBL|U?INT|U?L?LONG|U?SHRT|[US]?CHAR)_[A-Z_]+)\b"
)
_MOBULAOP_NAMES = re.compile(
    rb"\b(?:mutex|(?:this_)?thread|%b)\b" % "|".join(MOBULAOP_MACROS | MOBULAOP_NAMES).encode()
)
_NEEDS_ALL_HEADERS = re.compile(
    rb"\b(?:LOG|throw|catch|cout|cerr|endl|(?:to_)?string|\w*[ogf]stream|using\s+namespace\s+std)\b"
    # A header that we cannot read, or token pasting, may hide the use of any name.
    rb"|#\s*include\s*(?:<(?!mobula)[^>]*[./]|\w)|##"
)
# The parts that a lean build includes only if it finds one of their names.
_PARTS = {
    "MATH": _NEEDS_MATH,
    "C_LIBRARY": _NEEDS_C_LIBRARY,
    "GROUPS": re.compile(rb"\b(?:parfor_group|Group)\b"),
    "RANDOM": re.compile(rb"\bRandom(?:Stream)?\b"),
}
_CONDITION = re.compile(rb"#\s*(?:el)?if(?:n?def)?\b((?:.*\\\r?\n)*.*)")
# Words in an #if whose value no standard header changes. Any other word rules out a lean build.
_INDEPENDENT_OF_HEADERS = re.compile(
    rb"defined|USING_\w+|MOBULA_\w+|[A-Za-z]\w*_H(?:PP)?_*|_OPENMP|\d\w*"
    rb"|__(?:clang|GNUC|CUDACC|CUDA_ARCH|HIP|NVCC|AVX|SSE|FMA|ARM|x86_64|aarch64|cplusplus)\w*"
)
# Names in `std` that a lean build provides.
_LEAN_NAMES = rb"numeric_limits|u?int\d+_t|size_t|is_\w+|\w+_t\b|declval|\w+_constant"
_OTHER_STD_NAMES = re.compile(rb"\bstd::(?!%b|(?:%b)\b|mem)" % (_LEAN_NAMES, _CMATH))
_OWN_INCLUDE = re.compile(rb"#\s*include\s*<")
_CONSTEXPR = re.compile(rb"constexpr\s+[^=;(){}]+\(|\[\s*\]\s*[({]|#\s*include\s*<(?!mobula)")


def may_call_constexpr(source: Source) -> bool:
    """Whether a lean source may define or include a constexpr function or a global lambda."""
    return bool(_CONSTEXPR.search(_code(source)))


def lean_flags(source: Source) -> tuple[str, ...]:
    """The flags for a lean build, or none if the source needs all the headers."""
    code = _code(source)
    tested = re.findall(rb"\w+", b" ".join(_CONDITION.findall(code)))
    if not all(map(_INDEPENDENT_OF_HEADERS.fullmatch, tested)):
        return ()
    lacks_include = _OTHER_STD_NAMES.search(code) and not _OWN_INCLUDE.search(code)
    if _NEEDS_ALL_HEADERS.search(code) or _MOBULAOP_NAMES.search(code) or lacks_include:
        return ()
    return LEAN_FLAG, *(f"-DMOBULA_WITH_{k}" for k, names in _PARTS.items() if names.search(code))


def _code(source: Source) -> bytes:
    """The source, its headers and its flags, with comments removed and string literals emptied."""
    flags = " ".join(source.flags)
    text = "\n".join([*(text.decode(errors="replace") for text in source.texts()), flags])
    pieces: list[str] = []
    start = 0
    for token in lexemes(text):
        if (is_comment := token[0].startswith(("//", "/*"))) or token[0][-1] in "\"'":
            pieces += text[start : token.start()], " " if is_comment else '""'
            start = token.end()
    return encode("".join([*pieces, text[start:]]))
