"""The `%%mobula` cell magic."""

from __future__ import annotations

import shlex
from typing import Any

from ._errors import ArgumentValueError, SourceError
from ._front_ends.declared.parser import split_lengths
from ._loading.published import KERNELS
from ._loading.registration import elementwise, from_kernel
from ._loading.sources import load_source


def register(shell: Any) -> None:
    def mobula(line: str, cell: str) -> None:
        """Defines the cell's C++ kernels, under their names and in `mobula.func`.

        Compiler flags may follow `%%mobula`. With `--elementwise` among them, the cell is a formula
        and defines one operator. With `--signature "x[*n] -> y[*n]"`, the cell's one kernel becomes
        an operator, as by `mobula.from_kernel`. A `__global__` function also takes `--grid`,
        `--block` and `--shared`, with commas between their sizes.
        """
        words = shlex.split(line, comments=True)
        signature = _take("--signature", words)
        texts = {x: _take(f"--{x}", words) for x in ("grid", "block", "shared")}
        launch: dict[str, Any] = {x: split_lengths(text) for x, text in texts.items() if text}
        if launch and signature is None:
            raise ArgumentValueError("--grid, --block and --shared go with --signature.")
        flags = [word for word in words if word != "--elementwise"]
        text = "\n" + cell  # So that errors count lines as the cell does.
        if signature is not None or "--elementwise" in words:
            if signature is None:
                operator = elementwise(text, flags=flags)
            elif "--elementwise" in words:
                raise ArgumentValueError("A formula takes no --signature: its arrays broadcast.")
            else:
                operator = from_kernel(text, signature, flags=flags, **launch)
            shell.push({operator.__name__: operator})
            return
        kernels = load_source(text, flags=flags)
        for reason in kernels._mobula_unreadable.values():
            raise SourceError(reason)
        if not vars(kernels):
            raise ArgumentValueError(
                "This cell has no MOBULA_KERNEL or MOBULA_FUNC, and no __global__ function. A "
                "formula needs `%%mobula --elementwise`."
            )
        for name, kernel in vars(kernels).items():
            KERNELS.publish(name, kernel, "<notebook>")
        shell.push(dict(vars(kernels)))

    shell.register_magic_function(mobula, "cell")


def _take(option: str, words: list[str]) -> str | None:
    """Removes `--option TEXT` or `--option=TEXT` from the words, and returns the text."""
    for k, word in enumerate(words):
        name, equals, text = word.partition("=")
        if name == option:
            del words[k]
            return text if equals or k == len(words) else words.pop(k)
    return None
