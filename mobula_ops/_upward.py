"""Everything that a lower layer needs from a higher one.

Imports point only downwards, so each of these is found by its name when it is first used, or is
put here by the layer that provides it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

# The module that provides each name.
_PROVIDERS = {
    "LIBRARY_DIR": ".op_library",
    "NumpyInstance": "._mobulaop.instances",
    "make_struct": "._mobulaop.cstruct",
    "published_record": "._loading.registration",
    "reduce_for_pickle": "._stored",
}

# Returns a module that must handle a call while a compiler is reading the program, and otherwise
# None. The glue sets it, because such a compiler cannot follow a lookup by name.
active_tracer: Callable[[], Any]


def __getattr__(name: str) -> Any:
    if name not in _PROVIDERS:
        raise AttributeError(name)
    provider = importlib.import_module(_PROVIDERS[name], __package__)
    return globals().setdefault(name, getattr(provider, name))


class Stored:
    """The base of kernels, operators and folders, which _stored pickles and nothing copies."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __reduce__(self) -> Any:
        return __getattr__("reduce_for_pickle")(self)
