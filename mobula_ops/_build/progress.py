"""Shows on a terminal that a long build is still going."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 1.5
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def shown(title: str) -> Iterator[None]:
    stream = sys.stderr
    try:
        # The message must fit on one line, or it could not be erased.
        width = (os.get_terminal_size(stream.fileno()).columns or 80) - 1
        is_shown = stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, OSError, ValueError):
        is_shown = False
    if not is_shown:
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def write(text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            stream.write(_CLEAR_LINE + text[:width])
            stream.flush()

    def tick() -> None:
        if not done.wait(_QUIET_SECONDS):
            write(f"mobula: compiling {title}")
            while not done.wait(1):
                write(f"mobula: compiling {title}, {time.monotonic() - start:.0f} s")
            write("")

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
