"""`mobula build`."""

from __future__ import annotations

import argparse
import os

from .bundling import build


def run(arguments: argparse.Namespace) -> None:
    folder, targets = arguments.folder, arguments.cpu + arguments.cuda
    records = build(folder, arguments.dtypes, targets, arguments.run, print)
    place = os.path.join(folder, "prebuilt")
    files = {record.file for record in records}
    size = sum(os.path.getsize(os.path.join(place, file)) for file in files)
    print(f"Wrote {len(files)} libraries, {size / 1024:.0f} KiB in all, to {place}.")
