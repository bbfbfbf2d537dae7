"""Which standard headers a source needs before its first line.

Every source may count on all those that MobulaOP included, but reading them takes most of a build.
So the first attempt leaves out what the source does not seem to use. If that guess is wrong, a name
is missing, and the build is repeated with them all. The rules here only have to make sure that a
source never compiles with part of an overload set.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

_COMMENT = re.compile(rb"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.S)
_CMATH = (
    rb"abs|fabs|min|max|clamp|a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1)?|log(?:10|2|1p|b)?|pow|sqrt|cbrt"
    rb"|hypot|erfc?|[lt]gamma|floor|ceil|trunc|l{0,2}(?:round|rint)|nearbyint|fmod|remainder|remquo"
    rb"|fm(?:a|ax|in)|fdim|copysign|nextafter|nexttoward|ldexp|frexp|modf|scalbl?n|ilogb|nan|div"
    rb"|is(?:nan|inf|finite|normal)|signbit|fpclassify"
)
_MATH = re.compile(
    rb"(?<!math::)(?<!>::)(?<!\.)\b(?:(?:%b)[fl]?\s*[(<]|M_[A-Z0-9_]+\b|INFINITY|NAN\b|HUGE_VAL)" % _CMATH
)
_C_LIBRARY = re.compile(
    rb"\b(?:assert|s?n?printf|mem(?:cpy|set|move|cmp)|[mc]alloc|free|s?rand|strlen|ssize_t"
    rb"|(?:FLT|DBL|U?INT|U?L?LONG|U?SHRT|[US]?CHAR)_[A-Z_]+)\b"
)
_EVERYTHING = re.compile(
    rb"\b(?:LOG|throw|catch|cout|cerr|endl|(?:to_)?string|\w*[ogf]stream|using\s+namespace\s+std)\b"
    # A test for a macro that one of those headers may define, and a header that we cannot read.
    rb"|\b(?:ifn?def|defined)\b[\s(]*\b(?!__|USING_|MOBULA_|\w+_H(?:PP)?_*\b)\w"
    rb"|#\s*include\s*(?:<(?!mobula)[^>]*[./]|\w)"
)
_LEAN_NAMES = rb"numeric_limits|u?int\d+_t|size_t|is_\w+|\w+_t\b|declval"
_OTHER_NAMES = re.compile(rb"\bstd::(?!%b|(?:%b)\b|mem)" % (_LEAN_NAMES, _CMATH))
_OWN_INCLUDE = re.compile(rb"#\s*include\s*<")


def lean_flags(texts: Iterable[bytes]) -> tuple[str, ...]:
    """For the first attempt. There are none if the source needs everything."""
    code = b"\n".join(_COMMENT.sub(lambda m: b'""' if m[1] else b" ", text) for text in texts)
    if _EVERYTHING.search(code) or (_OTHER_NAMES.search(code) and not _OWN_INCLUDE.search(code)):
        return ()
    needs = {"MATH": _MATH, "C_LIBRARY": _C_LIBRARY}
    return "-DMOBULA_LEAN", *(f"-DMOBULA_WITH_{k}" for k, names in needs.items() if names.search(code))
