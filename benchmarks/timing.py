"""How the benchmarks are timed and shown."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

ROUNDS = 21


class Row(NamedTuple):
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    # How many times as fast as the peer we mean to be. None, if it is only reported.
    target: float | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def is_missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def __str__(self) -> str:
        target = "" if self.target is None else f"{self.target:.3g}{', missed' * self.is_missed}"
        cells = (self.name, shown(self.seconds), self.peer, shown(self.peer_seconds))
        return f"| {' | '.join(cells)} | {self.ratio:.3g} | {target} |"


HEADING = "| Case | Ours | Peer | Peer's time | Times as fast | Target |\n" + "|---" * 6 + "|"


def shown(seconds: float) -> str:
    unit, scale = next(
        pair
        for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6))
        if seconds * pair[1] >= 1 or pair[0] == "µs"
    )
    return f"{seconds * scale:.3g} {unit}"


def median_seconds(
    contenders: Mapping[Any, Callable[[], object]], rounds: int = ROUNDS, pause: float = 0
) -> dict[Any, float]:
    """The contenders take turns, so that a busy moment slows them all.

    A pause lets one contender's threads stop spinning before the next one's start.
    """
    times: dict[Any, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            if pause:
                time.sleep(pause)
                run()
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def against_best(name: str, times: dict[str, float], target: float | None) -> Row:
    peer = min((key for key in times if key != "ours"), key=times.__getitem__)
    return Row(name, times["ours"], peer, times[peer], target)
