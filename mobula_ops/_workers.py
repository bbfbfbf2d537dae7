"""Runs jobs on threads that end before the call returns.

concurrent.futures cannot serve, because it refuses all work once the main thread has ended.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def map_on_threads(
    work: Callable[[_Job], _Result],
    jobs: Sequence[_Job],
    count: int,
    stop: threading.Event | None = None,
) -> list[_Result]:
    """Returns each job's result, or raises the error of the first job that has failed.

    A failure or an interrupt sets `stop`. No further job then starts, and one that is running may
    watch `stop` to end early.
    """
    stop, ended = stop or threading.Event(), threading.Semaphore(0)
    pending = iter([*enumerate(jobs)])
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}

    def serve() -> None:
        while not stop.is_set() and (item := next(pending, None)):
            position, job = item
            try:
                results[position] = work(job)
            except BaseException as error:
                errors[position] = error
                stop.set()
        ended.release()

    threads = [threading.Thread(target=serve) for _ in range(min(count, len(jobs)))]
    try:
        for thread in threads:
            thread.start()
        # Before Python 3.13, an interrupted `join` marks the thread as ended while it still runs.
        for _ in threads:
            ended.acquire()
    finally:
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(jobs))]
