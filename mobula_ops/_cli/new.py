"""`mobula new`."""

from __future__ import annotations

import argparse
import keyword
import os
import re
import shlex
from pathlib import Path

from .._build.wrapper import template
from .._errors import ArgumentValueError
from .._loading.folders import built_in_folder
from .flags import editor_flags


def run(arguments: argparse.Namespace) -> None:
    folder = Path(arguments.name)
    name = folder.name
    if not re.fullmatch(r"[A-Z][A-Za-z0-9_]*", name) or keyword.iskeyword(name):
        raise ArgumentValueError(
            f"{name!r} cannot name an operator. Start with a capital letter, as in MyOp, and use "
            "only letters, digits and underscores."
        )
    if built_in_folder(name):
        raise ArgumentValueError(f"{name} is a built-in operator. Choose another name.")
    if os.path.lexists(folder):
        raise ArgumentValueError(f"{folder} exists already. Choose another name.")
    stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    folder.mkdir(parents=True)
    files = {
        f"{name}.cpp": "kernels.cpp",
        f"{name}.py": "operator.py",
        f"test_{name}.py": "test.py",
    }
    for file, model in files.items():
        (folder / file).write_text(template(f"new/{model}.j2").render(name=name, stem=stem))
    (folder / "compile_flags.txt").write_text(editor_flags())
    written = ", ".join([*files, "compile_flags.txt"])
    print(f"Wrote {written} in {folder}. Test it with: pytest {shlex.quote(str(folder))}")
