"""The exceptions and the warning that the toolkit raises, and helpers for their messages."""

from __future__ import annotations

import contextlib
import reprlib
import sys
import warnings
from collections.abc import Iterator
from types import FrameType


class MobulaError(Exception):
    """The base of every error that the toolkit raises."""


class CompileError(MobulaError):
    """A source could not be read, compiled or loaded."""


class SourceError(CompileError):
    """A declaration could not be read. The message starts with its file and line."""


class NoCompilerError(CompileError):
    """There is no compiler, or compiling is forbidden."""


class CacheError(MobulaError):
    """The cache folder cannot be written to, or is not safe to load code from."""


class KernelError(MobulaError, RuntimeError):
    """A CHECK failed, or a C++ exception left a kernel."""


class OperatorError(MobulaError, RuntimeError):
    """An operator broke one of the rules, or was asked for a gradient that it cannot give."""


class NoForwardModeError(OperatorError, NotImplementedError):
    """An operator that has no forward-mode derivative was asked for one."""


class AbsentMemberError(OperatorError, AttributeError):
    """An operator's method read a member, such as `self.dx`, that does not exist at that time."""


class ArgumentTypeError(MobulaError, TypeError):
    """An argument is missing, surplus or of the wrong kind."""


class ArgumentValueError(MobulaError, ValueError):
    """An argument is of the right kind, but has a wrong value, shape or device."""


class MissingFileError(MobulaError, FileNotFoundError):
    """There is nothing to load at a path."""


class MobulaWarning(UserWarning):
    """Something works, but probably not as intended."""


def is_ours(module: str) -> bool:
    """Whether a module is part of the toolkit. The packages that `op.load` makes are not."""
    return module.startswith("mobula_ops.") and not module.startswith("mobula_ops._folders.")


def warn(message: str) -> None:
    """Issues a MobulaWarning that points at the nearest line of the user's code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_ours(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MobulaWarning, stacklevel=level)


def restated(error: MobulaError, subject: str) -> MobulaError:
    """The same error, with the subject that its message is about put in front."""
    return type(error)(f"{subject} {error}")


@contextlib.contextmanager
def about(subject: str) -> Iterator[None]:
    """Restates an error from the block. Hot paths avoid the microsecond that this takes."""
    try:
        yield
    except MobulaError as error:
        raise restated(error, subject) from None


def summary(value: object) -> str:
    """Names a wrong argument in a few words."""
    if value is None:
        return "None"
    kind = type(value)
    if isinstance(value, int) and value.bit_length() > 200:  # Python refuses to print these.
        return f"an integer of {value.bit_length()} bits"
    if isinstance(value, str | bytes | int | float | complex | list | tuple):
        return f"the {kind.__name__} {reprlib.repr(value)}"
    return f"an object of type {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
