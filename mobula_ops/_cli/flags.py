"""`mobula flags`."""

from __future__ import annotations

import argparse

from ..templates import INCLUDE_DIR


def editor_flags() -> str:
    """The text of a compile_flags.txt, from which clangd learns how a kernel is compiled."""
    flags = [
        "-xc++",
        "-std=c++17",
        "-fsigned-char",
        f"-I{INCLUDE_DIR}",
        f"-idirafter{INCLUDE_DIR / 'mobulaop'}",
        "-include",
        "mobula_op.h",
    ]
    return "".join(f"{flag}\n" for flag in flags)


def run(arguments: argparse.Namespace) -> None:
    print(editor_flags(), end="")
