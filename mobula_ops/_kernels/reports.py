"""Failures from GPU threads, which arrive after their call has returned."""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import struct
import threading

from .._errors import KernelError
from .._source.source import Source


class _Report(ctypes.Structure):
    """As in mobula/gpu/report_layout.h."""

    _fields_ = (
        ("is_ready", ctypes.c_int32),
        ("origin", ctypes.c_int32),
        ("length", ctypes.c_int32),
        ("count", ctypes.c_int32),
        ("device", ctypes.c_int64),
        ("drain", ctypes.CFUNCTYPE(None, ctypes.c_int)),
        ("values", ctypes.c_uint64 * 16),
        ("text", ctypes.c_ubyte * 864),
    )


# The first GPU call points it to pinned memory, which every library then shares.
_report = ctypes.POINTER(_Report)()
REPORT_POINTER = ctypes.addressof(_report)

_origins: dict[Source, int] = {}
# The GPUs that may still be running one of our kernels.
_devices: set[int] = set()
_lock = threading.Lock()


def origin_of(source: Source, device: int) -> int:
    """For a launch on this GPU: a number, never 0, that traces a failure to the source's files."""
    _devices.add(device)
    if source not in _origins:
        with _lock:
            _origins.setdefault(source, len(_origins) + 1)
    return _origins[source]


def raise_pending() -> None:
    if _report and _report[0].is_ready and (text := _take()):
        raise KernelError(text)


def _write_pending(buffer: int, size: int) -> None:
    text = _take().encode(errors="replace")[: size - 1] + b"\0"
    ctypes.memmove(buffer, text, len(text))


# Native code that finds the report ready calls this, which clears it and fills a buffer with its
# message.
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(_write_pending)
WRITE_PENDING = ctypes.cast(_CALLBACK, ctypes.c_void_p).value


def _take() -> str:
    """Clears the report and returns its message, which is empty if another thread came first."""
    with _lock:
        _report[0].drain(_report[0].device)
        report = _Report.from_buffer_copy(_report[0])
        _report[0].is_ready = 0
    if not report.is_ready:
        return ""
    values = iter(report.values)

    def number(match: re.Match[str]) -> str:
        code = "qQd"[ord(match[0]) - 1]
        (value,) = struct.unpack(code, struct.pack("Q", next(values, 0)))
        return f"{value:g}" if code == "d" else str(value)

    text = re.sub("[\1-\3]", number, bytes(report.text[: report.length]).decode(errors="replace"))
    source = list(_origins)[report.origin - 1]
    return f"A GPU kernel failed, in this call or an earlier one: {source.relabel(text)}"


def _forget() -> None:
    """A forked child must not raise its parent's failure, and may lack its pinned memory."""
    ctypes.memset(REPORT_POINTER, 0, ctypes.sizeof(_report))


def _raise_at_exit() -> None:
    """No later call would raise a failure of the program's last kernels."""
    for device in [*_devices] if _report else ():
        _report[0].drain(device)
    try:
        raise_pending()
    except KernelError:
        # Python's own exit handlers cannot set the status. C's run after them, the latest first.
        c = ctypes.CDLL(None)
        c.__cxa_atexit(c._exit, ctypes.c_void_p(1), None)
        c.__cxa_atexit(c.fflush, None, None)
        raise


atexit.register(_raise_at_exit)
os.register_at_fork(after_in_child=_forget)
