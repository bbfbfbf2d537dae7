"""Checks each result against its peer's, times both, and prints a table."""

from __future__ import annotations

import argparse
import importlib
import os
import sys

from timing import HEADING

# torch's best setting for large tensors, which it reads once. We and NumPy do the same unasked.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# The peers look for ninja there.
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)

SUITES = (
    *("gradients", "bounds", "signatures", "starts", "calls", "transforms"),
    *("library", "sampling", "suppression", "histograms", "models", "bandwidth", "short_forms"),
    *("plain_rows", "lanes", "ports", "pasted", "exports", "kinds"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--runs", type=int, default=1, help="show the middle one of so many runs")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--chart", metavar="PNG", help="also draw the table")
    output.add_argument("--growth", action="store_true", help="compare ten times the size instead")
    arguments = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return any(word in name for word in arguments.words or [""])

    if arguments.growth:
        growth = importlib.import_module("growth")
        print(growth.HEADING)
        for line in growth.measure(is_chosen):
            print(line, flush=True)
        return
    print(HEADING)
    rows = []
    for suite in map(importlib.import_module, SUITES):
        runs = [[*suite.measure(is_chosen)] for _ in range(arguments.runs)]
        for repeats in zip(*runs, strict=True):
            rows.append(sorted(repeats, key=lambda row: row.ratio)[len(repeats) // 2])
            print(rows[-1], flush=True)
    if arguments.chart:
        importlib.import_module("chart").draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
