"""Everything that exists only so that MobulaOP's programs run unchanged.

Importing this package makes its modules available under the names that MobulaOP gave them.
"""

import sys

from .. import _version, config, func, glue
from . import backend, const, cstruct, custom, utils

_ALIASES = {
    "const": const,
    "function": func,
    "glue.backend": backend,
    "op.custom": custom,
    "operator.custom": custom,
    "utils": utils,
    "version": _version,
}

sys.modules.update({f"mobula_ops.{name}": module for name, module in _ALIASES.items()})
# Python would not look for these, because `mobula.op` is no package.
sys.modules["mobula.op.custom"] = sys.modules["mobula.operator.custom"] = custom
vars(config).update(config=config)
vars(glue).update(
    CUSTOM_OP_LIST=custom.CUSTOM_OP_LIST,
    backend=backend,
    register=custom.register,
    register_cstruct=cstruct.register_cstruct,
)
