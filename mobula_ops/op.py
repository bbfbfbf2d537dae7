"""`load`, `register`, and every operator that has been registered or is built in."""

from ._loading.folders import load
from ._loading.registration import all_names as __dir__  # noqa: F401
from ._loading.registration import find_built_in as __getattr__  # noqa: F401
from ._loading.registration import register

__all__ = ["load", "register"]
