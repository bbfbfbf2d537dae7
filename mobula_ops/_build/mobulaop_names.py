"""Chooses which of MobulaOP's small C++ helpers a source gets, once it has failed to compile.

A source that compiles without them is never changed, and one that does not gets only the names that
the compiler has missed. So a name that the source declares itself stays its own.
"""

from __future__ import annotations

import re

from ..templates import INCLUDE_DIR

_HEADER = INCLUDE_DIR / "mobula" / "mobulaop_names.h"
# A compiler cannot parse the arguments of these macros, so its errors may not mention them.
_MACRO_CALL = re.compile(rb"\b(KERNEL_RUN\w*|INDEX_TYPE_SWITCH|CHECK_BINARY_OP)\s*\(")
_MACRO_DEFINITION = re.compile(rb"#\s*define\s+(\w+)")
_QUOTED_NAME = re.compile(r"""['"](?:\w+::)*(\w+)\*?['"]""")


def flags_for_missing_names(output: str, code: bytes) -> set[str]:
    """The flags that add the names which `output`, from a failed build of `code`, shows to lack."""
    errors = re.findall(r"\berror\b.*", output)
    names = {name for error in errors for name in _QUOTED_NAME.findall(error)}
    names |= {name.decode() for name in _MACRO_CALL.findall(code)}
    names -= {name.decode() for name in _MACRO_DEFINITION.findall(code)}
    if b"std::byte" in code:
        names.discard("byte")
    names &= set(re.findall(r"\bMOBULA_OLD_(\w+)", _HEADER.read_text()))
    return {f"-DMOBULA_OLD_{name}" for name in ("NAMES", *names)} if names else set()
