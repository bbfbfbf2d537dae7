"""Lets a build for the CPU reuse our headers and our runtime, which were compiled beforehand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from .shortcuts import shortcut

# The folder, inside a build's own, that holds the precompiled header.
PRECOMPILED = "mobula_precompiled"
_LINKS_RUNTIME = "-DMOBULA_LINKS_RUNTIME"


def precompiled_parts(
    recipe: object, compiles: Callable[[Sequence[str]], bool], folder: Path, uses_gcc: bool
) -> list[str]:
    """The arguments with which a build in `folder` uses those parts, if the cache has them.

    `compiles` runs the compiler there with further arguments, and says whether it has succeeded.
    `recipe` stands for that compiler and its flags.
    """

    def part(suffix: str, headers: Sequence[str], *options: str) -> Path | None:
        def make(path: Path) -> None:
            (folder / "mobula_part.h").write_text("".join(f"#include <{x}>\n" for x in headers))
            if not compiles([*options, "-c", "mobula_part.h", "-o", str(path)]):
                path.unlink(missing_ok=True)

        return shortcut((recipe, suffix), suffix, make)

    runtime = part(".o", ["mobula/runtime.h"], "-DMOBULA_COMPILES_RUNTIME", "-x", "c++")
    if runtime is None:
        return []
    arguments = [_LINKS_RUNTIME, str(runtime)]
    # g++ itself ignores a precompiled header if a macro that it depends on has another value.
    headers = [
        "mobula_op.h",
        "mobula/call.h",
        "mobula/printed.h",
        "mobula/lanes.h",
        "mobula/lanes/math.h",
    ]
    if uses_gcc and (header := part(".gch", headers, _LINKS_RUNTIME, "-x", "c++-header")):
        (folder / PRECOMPILED).mkdir()
        (folder / PRECOMPILED / "mobula_op.h.gch").symlink_to(header)
        arguments += ["-I", PRECOMPILED]
    return arguments
