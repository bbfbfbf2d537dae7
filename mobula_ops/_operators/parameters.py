"""The arguments of a call that are not inputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Parameters(NamedTuple):
    """The arguments of `__init__`."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]


NO_PARAMETERS = Parameters((), {})
