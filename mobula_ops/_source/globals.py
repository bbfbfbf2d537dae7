"""Tells whether a source may have a global variable. Whatever is in doubt counts as one."""

from __future__ import annotations

import functools
import re

from .reach import is_macro, outer_statements
from .source import Source

_NUMBER = r"(?:(?:unsigned|int|long|short|char|bool|float|double|u?int\d+_t|size_t) )+"
# Every variable's definition ends in a semicolon. These are the other statements that usually do.
_NO_VARIABLE = re.compile(
    r"(?:template <[^;{}]*> )?(?:"
    r"(?:using|typedef|static_assert|namespace) .*"
    rf"|(?:static |inline )*(?:constexpr [^*&=]*|const {_NUMBER})\w+ [=[].*"
    r"|(?:struct|class|union|enum|enum class)(?: \w+)? (?::[^{]*)?\{.*\} ;"
    r")",
    re.S,
)


@functools.lru_cache(maxsize=256)
def may_have_globals(source: Source) -> bool:
    previous = ""
    for statement in outer_statements(source):
        text = " ".join(token.text for token in statement)
        if is_macro(statement):
            if ";" in text:  # It may define one, wherever it is used.
                return True
            continue
        # A body in braces has been cut off from the semicolon that follows it.
        whole = f"{previous} ;" if text == ";" else text
        if whole.endswith(";") and not _NO_VARIABLE.fullmatch(whole):
            return True
        previous = text
    return False
