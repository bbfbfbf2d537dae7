"""The parameters that `register` is given, which hold for every call of the operator."""

from __future__ import annotations

import functools
from typing import Any

from ..._errors import ArgumentTypeError
from ..._operators.lost_gradients import first_tracked, refusal
from .parts import object_parts
from .signatures import POSITIONAL, has_init, method_signature


def with_fixed_parameters(cls: Any, fixed: dict[str, Any]) -> type:
    """A subclass whose constructor takes these values, and refuses others for them."""
    signature = method_signature(cls, "__init__")
    try:
        if not has_init(cls):
            raise TypeError("it has no __init__")
        signature.bind_partial(**fixed)
    except TypeError as error:
        raise ArgumentTypeError(
            f"register(): {cls.__name__} cannot be made with {', '.join(fixed)}: {error}."
        ) from None
    positional = [p.name for p in signature.parameters.values() if p.kind in POSITIONAL]

    @functools.wraps(cls.__init__)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        for name in fixed.keys() & {*positional[: len(args)], *kwargs}:
            raise ArgumentTypeError(
                f"{self._mobula_name}(): parameter '{name}' was set by register(), so a call "
                "cannot give it. To let callers choose, give it a default in __init__ instead."
            )
        if subject := first_tracked(fixed.items(), self._mobula_adapter, object_parts):
            raise refusal(self._mobula_name, subject)
        cls.__init__(self, *args, **kwargs, **fixed)

    members = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {"__init__": __init__, "_mobula_fixed": fixed}
    return type(cls)(cls.__name__, (cls,), members)  # type: ignore[no-any-return]
