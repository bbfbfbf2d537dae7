"""What a source needs, as far as its words tell: standard headers, and threads of its own.

Every source may count on all the headers that MobulaOP included, but reading them takes most of a
build. So the first attempt leaves out what the source does not seem to use. If that guess is wrong,
a name is missing, and the build is repeated with them all. The rules here only have to make sure
that a source never compiles with part of an overload set, or with another branch of an #if.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

LEAN_FLAG = "-DMOBULA_LEAN"

_COMMENT = re.compile(rb"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/""", re.S)
_CMATH = (
    rb"abs|fabs|min|max|clamp|a?(?:sin|cos|tan)h?|atan2|exp(?:2|m1)?|log(?:10|2|1p|b)?|pow|sqrt|cbrt"
    rb"|hypot|erfc?|[lt]gamma|floor|ceil|trunc|l{0,2}(?:round|rint)|nearbyint|fmod|remainder|remquo"
    rb"|fm(?:a|ax|in)|fdim|copysign|nextafter|nexttoward|ldexp|frexp|modf|scalbl?n|ilogb|nan|div"
    rb"|is(?:nan|inf|finite|normal)|signbit|fpclassify"
)
_MATH = re.compile(
    rb"(?<!math::)(?<!>::)(?<!\.)\b(?:(?:abs|min|max)\b|(?:%b)[fl]?\s*[(<]"
    rb"|M_[A-Z0-9_]+\b|INFINITY|NAN\b|HUGE_VAL)" % _CMATH
)
_C_LIBRARY = re.compile(
    rb"\b(?:assert|s?n?printf|mem(?:cpy|set|move|cmp)|[mc]alloc|free|s?rand|strlen|ssize_t"
    rb"|(?:FLT|DBL|U?INT|U?L?LONG|U?SHRT|[US]?CHAR)_[A-Z_]+)\b"
)
_EVERYTHING = re.compile(
    rb"\b(?:LOG|throw|catch|cout|cerr|endl|(?:to_)?string|\w*[ogf]stream|using\s+namespace\s+std)\b"
    # A header that we cannot read, and a name that is pasted together.
    rb"|#\s*include\s*(?:<(?!mobula)[^>]*[./]|\w)|##"
)
_CONDITION = re.compile(rb"#\s*(?:el)?if(?:n?def)?\b((?:.*\\\r?\n)*.*)")
# The macros that no standard header sets. Any other may steer an #if.
_HEADERLESS = re.compile(
    rb"defined|USING_\w+|MOBULA_\w+|[A-Za-z]\w*_H(?:PP)?_*|_OPENMP|\d\w*"
    rb"|__(?:clang|GNUC|CUDACC|CUDA_ARCH|HIP|NVCC|AVX|SSE|FMA|ARM|x86_64|aarch64|cplusplus)\w*"
)
_LEAN_NAMES = rb"numeric_limits|u?int\d+_t|size_t|is_\w+|\w+_t\b|declval|\w+_constant"
_OTHER_NAMES = re.compile(rb"\bstd::(?!%b|(?:%b)\b|mem)" % (_LEAN_NAMES, _CMATH))
_OWN_INCLUDE = re.compile(rb"#\s*include\s*<")
_CONSTEXPR = re.compile(rb"constexpr\s+[^=;(){}]+\(|\[\s*\]\s*[({]|#\s*include\s*<(?!mobula)")

# With these, a thread could wait for another, or tell which thread it is really on.
_OWN_THREADING = re.compile(
    rb"\bomp|_OPENMP|volatile|atomic|__sync_|mutex|thread_local|__thread\b"
    rb"|pthread|_thread\b|\bthread\b|barrier|latch|sem(?:_|aphore)|##|#\s*include\s*\w"
)
# An atomic_add that is plainly a statement, so that its result cannot be waited on.
_BLIND_ADD = re.compile(rb"(?:[;}]|(?:\)|\belse)\s*\{|\belse|\bif\s*\([^()#]*\))\s*atomic_add\b")


def bare_code(texts: Iterable[bytes]) -> bytes:
    """Without comments and strings, apart from those that may be OpenMP's pragmas."""

    def blanked(match: re.Match[bytes]) -> bytes:
        return b" " if not match[1] else b'"omp"' if b"omp " in match[1] else b'""'

    return b"\n".join(_COMMENT.sub(blanked, text) for text in texts)


def may_call_constexpr(code: bytes) -> bool:
    """For a lean source: whether it has or may include constexpr functions or global lambdas."""
    return bool(_CONSTEXPR.search(code))


def team_flags(code: bytes) -> tuple[str, ...]:
    needs_threads = _OWN_THREADING.search(_BLIND_ADD.sub(b"", code))
    return () if needs_threads else ("-DMOBULA_MAY_TAKE_TURNS=1",)


def lean_flags(code: bytes) -> tuple[str, ...]:
    """For the first attempt. There are none if the source needs everything."""
    tested = re.findall(rb"\w+", b" ".join(_CONDITION.findall(code)))
    if not all(map(_HEADERLESS.fullmatch, tested)):
        return ()
    if _EVERYTHING.search(code) or (_OTHER_NAMES.search(code) and not _OWN_INCLUDE.search(code)):
        return ()
    needs = {"MATH": _MATH, "C_LIBRARY": _C_LIBRARY}
    return LEAN_FLAG, *(f"-DMOBULA_WITH_{k}" for k, names in needs.items() if names.search(code))
