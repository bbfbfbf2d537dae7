"""Runs a compiler so that it cannot outlive this process. No other module starts a process."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import _forks, config
from .._errors import CompileError
from .._source.source import INCLUDE_VARIABLES

# A guard reads from a pipe that the system closes when this process ends, even by SIGKILL. It then
# kills the compiler's process group. The compiler's own process sends the group's number before it
# starts to work, so there is no moment at which it is unguarded.
_GUARD = 'read group && { read _; kill -s KILL -- "-$group"; }'
_GUARDED = 'echo $$ >&0; exec "$@" </dev/null'


def run(command: Sequence[str], folder: Path) -> tuple[int, str]:
    """Returns the command's exit status and all that it printed."""
    inherited = {name: value for name, value in os.environ.items() if name not in INCLUDE_VARIABLES}
    with _guard() as lifeline:
        # Messages must be in English for a full disk to be recognised. Temporary files go to the
        # build folder, so that they are removed with it.
        variables = {**inherited, "LC_ALL": "C", "TMPDIR": "."}
        with _start(_GUARDED, command, folder, variables, lifeline) as process:
            try:
                output = process.communicate(timeout=config.COMPILE_TIMEOUT)[0]
            except BaseException as error:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise CompileError(
                        f"The compiler was stopped after {config.COMPILE_TIMEOUT} seconds. If the "
                        "source needs longer, raise mobula.config.COMPILE_TIMEOUT."
                    ) from None
                raise
    return process.returncode, output.decode(errors="replace")


@contextlib.contextmanager
def _guard() -> Iterator[int]:
    """Runs a guard, and gives the end of its pipe that only this process keeps open."""
    with _forks.unsplit:
        reading, writing = os.pipe()
        _forks.private_files.update((reading, writing))
    try:
        with _start(_GUARD, (), Path("/"), {}, reading) as guard:
            try:
                yield writing
            finally:
                guard.kill()
    finally:
        _forks.close_private(reading)
        _forks.close_private(writing)


def _start(
    script: str, arguments: Sequence[str], folder: Path, variables: dict[str, str], stdin: int
) -> subprocess.Popen[bytes]:
    try:
        # A child that was forked meanwhile would keep the pipes open, and we would wait for it.
        with _forks.unsplit:
            return subprocess.Popen(
                ["/bin/sh", "-c", script, "mobula", *arguments],
                cwd=folder,
                env=variables,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # The compiler can then be killed together with its children, and a signal to our
                # own process group does not end the guard.
                start_new_session=True,
            )
    except OSError as error:
        raise CompileError(f"Cannot start the compiler: {error.strerror}.") from None
