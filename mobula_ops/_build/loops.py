"""Asks the C++ compiler which of an opaque kernel's loops it has vectorised."""

from __future__ import annotations

import gzip
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._source.source import MAIN_NAME
from .compiler import version_of
from .forward import compile_request
from .request import Request
from .toolchain import is_gcc

# The library that these flags build is never run.
_GCC_FLAGS = ("-fsave-optimization-record",)
_CLANG_FLAGS = (
    *_GCC_FLAGS,
    "-foptimization-record-passes=loop-vectorize",
    "-foptimization-record-file=record.yaml",
)
_PARFOR_FILE = "mobula/parallel.h"
_GROUP_FILE = "mobula/group/lanes.h"
_UNPLACED_PARFOR = "a parfor"
_WRAPPER_FILES = tuple(f"mobula/{name}.h" for name in ("call", "runtime", "system", "team", "text"))
_CLANG_RECORD = re.compile(
    r"--- !(\w+)\n.*?File: +'?(.*?)'?,\s+Line: (\d+).*?Function: +(\S+)\n(.*?)\n\.\.\.", re.S
)
# Maps a pattern in a compiler's explanation to the reason that we show.
_REASONS = {
    "function is not vectorizable|call instruction|clobbers memory": "it calls a function",
    "control flow|number of loop iterations|number of iterations|multiple exits": (
        "it branches, or may end early"
    ),
    "loop nest|nested loops|inner.loop": "it holds other loops",
    "reorder floating-point": "it sums floats in order",
    "dependen|alias": "an iteration may depend on another",
}


class Loop(NamedTuple):
    """One loop, and the compiler's verdict on it."""

    file: str
    # 0 for a parfor under clang++, which does not report the call site.
    line: int
    kind: str
    is_vectorised: bool
    reason: str


def loops_of(request: Request, others: Sequence[str]) -> list[Loop]:
    """Compiles the request and returns its loops, except those of functions named in `others`."""
    uses_gcc = is_gcc(version_of(request.toolchain.command))
    flags = request.toolchain.flags + (_GCC_FLAGS if uses_gcc else _CLANG_FLAGS)
    request = request._replace(toolchain=request.toolchain._replace(flags=flags))
    with tempfile.TemporaryDirectory() as name:
        folder = compile_request(request, Path(name))[0].library.parent
        found = [*(_from_gcc if uses_gcc else _from_clang)(folder)]
    loops: dict[object, Loop] = {}
    for k, (function, loop) in enumerate(found):
        # The function's name may be plain or mangled.
        if not any(re.search(rf"^{name}$|(?<!\d){len(name)}{name}", function) for name in others):
            # The compiler may make several copies of a loop, such as one for the last few elements.
            # The loop counts as vectorised if any copy is.
            place = k if loop.kind == _UNPLACED_PARFOR else loop[:3]
            if loop.is_vectorised or place not in loops:
                loops[place] = loop._replace(file=request.source.relabel(loop.file))
    return sorted(loops.values(), key=lambda loop: loop[:2])


def _from_gcc(folder: Path) -> Iterator[tuple[str, Loop]]:
    (path,) = folder.glob("*.opt-record.json.gz")
    reasons = ""
    for record in json.loads(gzip.decompress(path.read_bytes()))[2]:
        text = _text(record)
        is_vectorised = text.startswith("loop vectorized")
        if not (is_vectorised or text.startswith("couldn't vectorize loop")):
            reasons += _failures(record)
            continue
        sites = [record, *record.get("inlining_chain", [])]
        places = [p for site in sites if (p := site.get("location") or site.get("site"))]
        own = next((place for place in places if _is_user_file(place["file"])), None)
        reason = "" if is_vectorised else _plain_reason(reasons)
        if own and not places[0]["file"].endswith(_WRAPPER_FILES):
            kind = _kind([os.path.normpath(place["file"]) for place in places[: places.index(own)]])
            yield record["function"], Loop(own["file"], own["line"], kind, is_vectorised, reason)
        reasons = ""


def _kind(files: Sequence[str]) -> str:
    """What a loop is to the author, given our headers through which it was inlined."""
    if any(file.endswith(_GROUP_FILE) for file in files):
        is_outer = files[0].endswith(_PARFOR_FILE) and files[1].endswith(_PARFOR_FILE)
        return "parfor_group" if is_outer else "group call"
    return "parfor" if files and files[0].endswith(_PARFOR_FILE) else "loop"


def _text(record: Any) -> str:
    return "".join(part for part in record["message"] if isinstance(part, str))


def _failures(record: Any) -> str:
    own = _text(record) if record["kind"] == "failure" and "inline" not in _text(record) else ""
    return own + "".join(map(_failures, record.get("children", [])))


def _from_clang(folder: Path) -> Iterator[tuple[str, Loop]]:
    reasons = ""
    for record in (folder / "record.yaml").read_text(errors="replace").split("\n--- "):
        match = _CLANG_RECORD.match("--- " + record.removeprefix("--- "))
        if match is None or (match[1] != "Missed" and "vectorized loop" not in match[5]):
            reasons += record
            continue
        is_parfor = os.path.normpath(match[2]).endswith(_PARFOR_FILE)
        is_vectorised = match[1] != "Missed"
        verdict = is_vectorised, "" if is_vectorised else _plain_reason(reasons)
        if is_parfor:
            yield match[4], Loop("", 0, _UNPLACED_PARFOR, *verdict)
        elif _is_user_file(match[2]):
            yield match[4], Loop(match[2], int(match[3]), "loop", *verdict)
        reasons = ""


def _is_user_file(file: str) -> bool:
    return file.removeprefix("./").startswith((MAIN_NAME, "mobula_folder"))


def _plain_reason(text: str) -> str:
    return next((reason for words, reason in _REASONS.items() if re.search(words, text)), "")
