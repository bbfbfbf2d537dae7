"""Checks each result against its peer's, times both, and prints a table."""

from __future__ import annotations

import argparse
import importlib
import os

from timing import HEADING

# torch's best setting for large tensors, which it reads once. We and NumPy do the same unasked.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

SUITES = ("calls", "starts", "library")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--growth", action="store_true", help="compare ten times the size instead")
    arguments = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return any(word in name for word in arguments.words or [""])

    suites = [
        importlib.import_module(name) for name in (["growth"] if arguments.growth else SUITES)
    ]
    print(getattr(suites[0], "HEADING", HEADING))
    for suite in suites:
        for row in suite.measure(is_chosen):
            print(row, flush=True)


if __name__ == "__main__":
    main()
