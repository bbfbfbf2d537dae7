"""Lays out a build folder: the source, its wrapper, and a link to each include folder."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from .._errors import CompileError
from .._source.source import COPY_SUFFIX, MAIN_NAME, Source
from .._source.text import encode
from ..templates import INCLUDE_DIR
from .addresses import with_marked_addresses
from .toolchain import Toolchain
from .zeroing import zeroed

INCLUDE_LINK = "mobula_include"
WRAPPER = "mobula_wrapper.cpp"
# Rewritten headers lie in this folder under their whole paths, so that `..` still leads to them.
_COPIES = "mobula_copies"


@contextlib.contextmanager
def filled(folder: Path, source: Source, wrapper: str, toolchain: Toolchain) -> Iterator[list[str]]:
    """Puts the files and links in a build folder, and gives the flags that search it.

    Raises FileNotFoundError if one of them is deleted meanwhile. The compiler's verdict then means
    nothing: even a success may have come from another header of the same name.
    """
    # GPU compilers pass the folder's path to a shell, with no protection but quotes.
    if toolchain.backend != "cpu" and re.search(r"""["'$`\\\n]""", str(folder.resolve())):
        raise CompileError(
            f"A GPU compiler cannot work safely in {folder}, whose path holds a quote, "
            "a backslash or a `$`. Name another folder in MOBULA_CACHE_DIR."
        )
    _write_source(folder, source.text)
    (folder / WRAPPER).write_bytes(encode(wrapper))
    (folder / INCLUDE_LINK).symlink_to(INCLUDE_DIR)
    search = ["-I", INCLUDE_LINK]
    for flag, link, target in source.links:
        (folder / link).symlink_to(target)
        # With -isystem, the compiler would leave the folder's headers out of the dependency file.
        for name in (link + COPY_SUFFIX, link):
            search += _search_flags("-I" if flag == "-isystem" else flag, name, toolchain)
    # MobulaOP's headers are searched last, so that any other header of the same name wins.
    search += _search_flags("-idirafter", f"{INCLUDE_LINK}/mobulaop", toolchain)

    def require_files() -> None:
        for name in (MAIN_NAME, WRAPPER, INCLUDE_LINK, *(link for _, link, _ in source.links)):
            (folder / name).lstat()

    try:
        yield search
    except CompileError:
        require_files()
        raise
    require_files()


def rewrite_files(folder: Path, source: Source) -> bool:
    """Replaces the author's files with rewritten ones. Says whether any differs."""
    new_text, headers = _rewritten(source.text), source.own_headers()
    new_headers = {name: _rewritten(text) for name, text in headers.items()}
    _write_source(folder, new_text)
    if new_headers != headers:
        _copy_headers(folder, source, new_headers)
    return new_text != source.text or new_headers != headers


def _rewritten(text: str) -> str:
    return with_marked_addresses(zeroed(text))


def restore_originals(folder: Path, source: Source) -> None:
    _write_source(folder, source.text)
    shutil.rmtree(folder / _COPIES, ignore_errors=True)


def _write_source(folder: Path, text: str) -> None:
    (folder / MAIN_NAME).write_bytes(encode(text + "\n\n"))


def _copy_headers(folder: Path, source: Source, texts: dict[str, str]) -> None:
    def copy_of(path: str) -> Path:
        return folder / _COPIES / os.path.realpath(path).lstrip(os.sep)

    originals = {os.path.split(source.relabel(name)): text for name, text in texts.items()}
    for (parent, name), text in originals.items():
        copy_of(parent).mkdir(parents=True, exist_ok=True)
        (copy_of(parent) / name).write_bytes(encode(text))
    used = {name.partition("/")[0] for name in texts}
    roots = [target for _, link, target in source.links if link in used]
    for root in roots:
        copy_of(root).mkdir(parents=True, exist_ok=True)
    # A header may include its other neighbours too, by a name that comes from a macro.
    for parent in {*roots, *(parent for parent, _ in originals)}:
        for entry in os.scandir(parent):
            is_copied = entry.is_symlink() and entry.is_dir() and copy_of(entry.path).is_dir()
            with contextlib.suppress(FileExistsError):
                target = copy_of(entry.path) if is_copied else entry.path
                (copy_of(parent) / entry.name).symlink_to(target)
    for _, link, target in source.links:
        (folder / f"{link}{COPY_SUFFIX}").symlink_to(copy_of(target))


def real_paths(source: Source) -> tuple[str, ...]:
    """Flags that map the names in the build folder to real paths, so a debugger finds the files."""
    places = {INCLUDE_LINK: INCLUDE_DIR, **{link: path for _, link, path in source.links}}
    places |= {link + COPY_SUFFIX: path for _, link, path in source.links}
    places |= {MAIN_NAME: source.path} if source.path else {}
    return tuple(
        f"-fdebug-prefix-map={dot}{name}={path}"
        for name, path in places.items()
        for dot in ("", "./")
        if "=" not in str(path)
    )


def _search_flags(flag: str, folder: str, toolchain: Toolchain) -> list[str]:
    is_unknown_to_nvcc = toolchain.backend == "cuda" and flag != "-I"
    return [f"-Xcompiler={flag},{folder}"] if is_unknown_to_nvcc else [flag, folder]
