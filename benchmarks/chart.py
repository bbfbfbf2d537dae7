"""Draws each row that has a target."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.figure import Figure
from timing import Row


def draw(rows: Sequence[Row], path: str) -> None:
    aimed = [row for row in rows if row.target][::-1]
    figure = Figure((9, 1.2 + 0.25 * len(aimed)), layout="constrained")
    axes, places = figure.subplots(), range(len(aimed))
    colours = ["#d9822b" if row.is_missed else "#2b7bba" for row in aimed]
    axes.barh(places, [row.ratio - 1 for row in aimed], 0.65, left=1, color=colours)
    axes.plot([row.target for row in aimed], places, "k|", markersize=11, label="Target")
    for place, row in zip(places, aimed, strict=True):
        axes.text(
            1.08 * max(row.ratio, row.target or 1, 1),
            place,
            f"{row.ratio:.2f}",
            va="center",
            size=8,
        )
    labels = [f"{row.name} / {row.peer.partition(',')[0]}".replace("`", "") for row in aimed]
    axes.set_yticks(places, labels, size=8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100], map(str, ticks))
    axes.set(
        xlim=(0.04, 200),
        ylim=(-0.7, len(aimed) - 0.3),
        xlabel="Times as fast as the peer. Orange misses its target.",
    )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=100, metadata={"Software": None})
