"""Everything that exists only so that MobulaOP's programs run unchanged.

Importing this package makes its modules available under the names that MobulaOP gave them.
"""

import sys

from .. import func, glue
from . import backend, const, cstruct, utils

_ALIASES = {"const": const, "function": func, "glue.backend": backend, "utils": utils}

sys.modules.update({f"mobula_ops.{name}": module for name, module in _ALIASES.items()})
vars(glue).update(backend=backend, register_cstruct=cstruct.register_cstruct)
