"""Declares to cffi the one C function that every library exports.

Having cffi parse DECLARATION would triple the time of a warm start. So this module holds the parsed
form, as cffi's `emit_python_code` writes it, in a format that cffi keeps stable.
"""

from typing import Any

import _cffi_backend

DECLARATION = "const char* mobula_call(int, const char*, void*);"
TYPES = bytes.fromhex("0000020d 00000701 00000503 00000603 0000000f 00000201 00000001")

_backend: Any = _cffi_backend
ffi: Any = _backend.FFI(
    __name__,
    _version=0x2601,
    _types=TYPES,
    _globals=(b"\x00\x00\x00\x23mobula_call", 0),
)
