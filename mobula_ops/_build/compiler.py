"""Compiles or preprocesses a source in a build folder."""

from __future__ import annotations

import contextlib
import errno
import functools
import logging
import os
import platform
import re
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .. import config
from .._errors import CompileError
from .._source.facts import Facts
from .._source.scanning.headers import LEAN_FLAG, lean_flags, may_call_constexpr
from .._source.source import MAIN_NAME, Source
from .._workers import map_on_threads
from ..templates import INCLUDE_DIR
from . import progress
from .folder import INCLUDE_LINK, WRAPPER, filled, restore_originals, rewrite_files
from .gpu_toolchain import RELAXED_CONSTEXPR, advice_for, unchecked_calls
from .precompiled import PRECOMPILED, precompiled_parts
from .processes import run
from .toolchain import DEBUG_FLAGS, OPENMP_FLAG, Toolchain, family_flags, is_gcc

_log = logging.getLogger("mobula_ops")

_Job = TypeVar("_Job")
_Built = TypeVar("_Built")

_OUTPUT = "mobula_library.so"
_DEPENDENCIES = "mobula_library.d"
_MAX_DIAGNOSTICS = 20_000
STATISTICS_FLAG = "-Xptxas=-v"
_STATISTIC = re.compile(r"^(?:ptxas info|\s+\d+ bytes stack frame).*\n?", re.M)
_HIDE_A_MISSING_RETURN = ("-w", "-Wno-return-type")
_NOT_ZEROED = (
    "this source compiles only as it was written, so a variable that it declares without a value "
    "does not start at zero. Give each one a value."
)
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Compiled:
    """The result of one successful build, still in its build folder."""

    library: Path
    # Every user header that the compiler read, under the name that the compiler used.
    headers: tuple[str, ...]
    # Files of the CUDA toolkit that identify its version. A change in one makes the build stale.
    toolkit: tuple[str, ...]
    # OpenMP was asked for, but this compiler does not have it.
    lacks_openmp: bool
    # What the user must be told whenever this library is opened.
    warnings: tuple[str, ...]
    # What ptxas has said of registers and memory, if the toolchain has asked for that.
    statistics: str


def compile_library(
    source: Source,
    facts: Sequence[Facts],
    wrapper: str,
    toolchain: Toolchain,
    folder: Path,
    title: str,
) -> Compiled:
    """Compiles the source and its wrapper into a shared library, in the empty `folder`.

    A full disk or a deleted folder raises OSError, like any failed write, and not CompileError.
    """
    with filled(folder, source, wrapper, toolchain) as search:
        return _compile(source, facts, search, toolchain, folder, title)


def _compile(
    source: Source,
    facts: Sequence[Facts],
    search: Sequence[str],
    toolchain: Toolchain,
    folder: Path,
    title: str,
) -> Compiled:
    start, is_rewritten = time.monotonic(), rewrite_files(folder, source)
    own_flags = [word for word in source.flags if word not in _HIDE_A_MISSING_RETURN]

    def attempt(flags: Sequence[str]) -> tuple[int, str]:
        files = [*search, "-MMD", "-MF", _DEPENDENCIES, "-o", _OUTPUT, WRAPPER]
        command = [*toolchain.command, *flags, *files, *own_flags]
        _log.debug("Compiling %s: %s", title, shlex.join(command))
        if config.SHOW_BUILDING_COMMAND:
            print(shlex.join(command), file=sys.stderr)
        return run(command, folder)

    with _workers.slot(), progress.shown(title):
        flags, version = list(toolchain.flags), ""
        if toolchain.backend == "cpu":
            version = version_of(toolchain.command, folder)
            flags += family_flags(toolchain, version)
            has_thread_locals = any(x.has_thread_locals for x in facts)
            if has_thread_locals and not is_gcc(version) and platform.machine() == "x86_64":
                flags.append("-mno-avx512f")  # mobula/per_thread.h explains this.
        # A status other than 0 makes the plain build run, also when there is no quick attempt.
        status = 1
        if not _forces_header(source, toolchain):
            quick = _quick_flags(source, toolchain)
            parts = _precompiled(source, toolchain, [*flags, *quick], folder, version)
            if quick or parts:
                status, output = attempt([*parts, *flags, *quick])
            if status == 0:
                flags += quick
        if status != 0:
            status, output = attempt(flags)
        lacks_openmp = status != 0 and OPENMP_FLAG in flags and _lacks_openmp(toolchain, folder)
        if lacks_openmp:
            flags.remove(OPENMP_FLAG)
            status, output = attempt(flags)
        is_not_zeroed = False
        if status != 0 and is_rewritten:
            # An error should quote the author's own text.
            restore_originals(folder, source)
            status, output = attempt(flags)
            is_not_zeroed = status == 0
        # RELAXED_CONSTEXPR hides calls that cannot run on a GPU, so run nvcc without it to see
        # them.
        is_relaxed = status == 0 and RELAXED_CONSTEXPR in flags
        if is_relaxed and (LEAN_FLAG not in flags or may_call_constexpr(source)):
            strict = [word for word in flags if word not in (RELAXED_CONSTEXPR, "-shared")]
            files = [*search, "--cuda", "-o", "strict.ii", WRAPPER, *source.flags]
            if calls := unchecked_calls(run([*toolchain.command, *strict, *files], folder)[1]):
                advice = "Mark a constexpr helper MOBULA_DEVICE, so that nvcc checks what it does."
                status, output = 1, "\n".join([*calls, advice])

    statistics = ""
    if STATISTICS_FLAG in toolchain.flags:
        statistics, output = "".join(_STATISTIC.findall(output)), _STATISTIC.sub("", output)
    warnings = (_NOT_ZEROED,) if is_not_zeroed else ()
    output = source.relabel(output).replace(INCLUDE_LINK, str(INCLUDE_DIR)).strip()
    if len(output) > _MAX_DIAGNOSTICS:
        output = output[:_MAX_DIAGNOSTICS] + "\n[The compiler said more.]"
    if status != 0:
        _raise_if_disk_is_full(output, folder)
        raise CompileError(
            f"{title} in {source.file.label} does not compile:\n"
            + (output or f"{toolchain.command[0]} ended with status {status} and no message.")
            + advice_for(output)
        )
    if not (folder / _OUTPUT).is_file():
        raise CompileError(f"{toolchain.command[0]} wrote no library. Is it a C++ compiler?")
    _log.info("Compiled %s in %.1f s.", title, time.monotonic() - start)
    if output and not warnings and "-w" not in source.flags:
        _log.warning("The compiler warns about %s:\n%s", title, output)
    # nvcc reports the CUDA toolkit's headers as if they were the user's. Only the header that holds
    # the toolkit's version is tracked, and it stands for the rest.
    headers = _user_headers(folder / _DEPENDENCIES)
    versions = tuple(name for name in headers if name.endswith("/cuda_runtime_api.h"))
    toolkits = tuple(os.path.dirname(name) + os.sep for name in versions)
    own = tuple(name for name in headers if not name.startswith(toolkits))
    return Compiled(folder / _OUTPUT, own, versions, lacks_openmp, warnings, statistics)


def preprocess(source: Source, wrapper: str, toolchain: Toolchain, folder: Path) -> bytes:
    """Expands the includes and macros of the wrapper and the source, as a build would."""
    flags = [word for word in toolchain.flags if word != "-shared"]
    flags += () if _forces_header(source, toolchain) else lean_flags(source)
    with filled(folder, source, wrapper, toolchain) as search:
        files = [*search, "-E", "-o", "expanded.ii", WRAPPER]
        status, output = run([*toolchain.command, *flags, *files, *source.flags], folder)
        if status != 0:
            _raise_if_disk_is_full(output, folder)
            label = source.file.label
            raise CompileError(f"{label} cannot be preprocessed:\n{source.relabel(output)}")
    return (folder / "expanded.ii").read_bytes()


@functools.cache
def system_folders(command: tuple[str, ...]) -> list[str]:
    """The folders in which a CPU's compiler looks for the standard headers."""
    output = run([*command, "-x", "c++", "-E", "-v", os.devnull], Path("/"))[1]
    listed = output.partition("#include <...> search starts here:")[2].partition("End of search")[0]
    return [line.strip() for line in listed.splitlines() if line.strip()]


def version_of(command: Sequence[str], folder: Path = Path("/")) -> str:
    return run([*command, "--version"], folder)[1] or "no version"


def side_by_side(build: Callable[[_Job], _Built], jobs: Sequence[_Job]) -> list[_Built]:
    """Runs `build` on each job, with at most one compiler for each CPU."""
    if len(jobs) < 2:
        return [*map(build, jobs)]
    count = min(len(os.sched_getaffinity(0)), config.MAX_BUILDING_WORKER_NUM)
    return map_on_threads(build, jobs, count)


def _forces_header(source: Source, toolchain: Toolchain) -> bool:
    """Whether a flag includes a header, which has not been scanned."""
    return any(re.search("-(?:include|imacros)", x) for x in (*toolchain.command, *source.flags))


def _quick_flags(source: Source, toolchain: Toolchain) -> list[str]:
    """Flags that speed up the first attempt, and that cannot change what the library does."""
    flags = list(lean_flags(source))
    has_gold = os.path.isfile(os.path.join(os.path.dirname(toolchain.command[0]), "ld.gold"))
    if flags and has_gold and toolchain.backend == "cpu":
        # The default linker spends a tenth of a second on the C++ library's symbols.
        flags.append("-fuse-ld=gold")
    return flags


def _precompiled(
    source: Source, toolchain: Toolchain, flags: Sequence[str], folder: Path, version: str
) -> list[str]:
    """A source's own flags might change the meaning of our headers, and so rule these parts out."""
    if source.flags or toolchain.backend != "cpu" or DEBUG_FLAGS[1] in flags:
        return []

    def compiles(arguments: Sequence[str]) -> bool:
        return run([*toolchain.command, *flags, "-I", INCLUDE_LINK, *arguments], folder)[0] == 0

    return precompiled_parts((toolchain, flags), compiles, folder, is_gcc(version))


def _lacks_openmp(toolchain: Toolchain, folder: Path) -> bool:
    """Whether a trivial program builds without OpenMP, but fails to build with it."""
    shutil.copyfile(INCLUDE_DIR.parent / "openmp_probe.cpp", folder / "probe.cpp")
    command = [*toolchain.command, "-shared", "-fPIC", "-Wl,-z,defs", "probe.cpp", "-o", "probe.so"]
    status, output = run([*command, OPENMP_FLAG], folder)
    if status != 0:
        _raise_if_disk_is_full(output, folder)
    return status != 0 and run(command, folder)[0] == 0


def _raise_if_disk_is_full(output: str, folder: Path) -> None:
    for code in _NO_SPACE:
        if os.strerror(code) in output:
            raise OSError(code, os.strerror(code), str(folder))
    if signal.strsignal(signal.SIGXFSZ) in output:  # type: ignore[operator]
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), str(folder))


def _user_headers(path: Path) -> tuple[str, ...]:
    """The user's headers among the dependencies in the Makefile rule that -MMD wrote."""
    rule = os.fsdecode(path.read_bytes()).partition(":")[2].replace("\\\n", " ")
    words = re.findall(r"(?:\\ |[^ \n])+", rule)
    names = (re.sub(r"\\([ #:])", r"\1", word).replace("$$", "$") for word in words)
    ours = (INCLUDE_LINK, PRECOMPILED, WRAPPER, MAIN_NAME)
    return tuple(name for name in names if not name.removeprefix("./").startswith(ours))


class _Workers:
    """Limits how many compilers this process runs at once, to MAX_BUILDING_WORKER_NUM."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._running = 0

    @contextlib.contextmanager
    def slot(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._running < config.MAX_BUILDING_WORKER_NUM)
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()


_workers = _Workers()
# The threads that were building do not exist in a forked child.
os.register_at_fork(after_in_child=_workers.reset)
