"""Keeps old pickles opening after a class or function has moved to another module.

A pickle names the module that defined each class and function in it. For each such module that no
longer exists, a stand-in is put in `sys.modules`, which imports the new home on demand.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

# For each former module, its names that a pickle may hold, and where each of them is now.
_MOVED: dict[str, dict[str, str]] = {
    "_elementwise": {},
    "_elementwise.operator": {"elementwise": "_loading.registration:elementwise"},
    "_gradient": {},
    "_gradient.request": {"Refusal": "_compiler.request:Refusal"},
    "_loading.namespace": {"Namespace": "_namespace:Namespace"},
    "_operators.members": {"_AbsentMember": "_errors:AbsentMemberError"},
    "_operators.numpy_gradients": {
        "NumpyInstance": "_mobulaop.instances:NumpyInstance",
        "vjp": "_vjp:vjp",
    },
    "glue.cstruct": {"register_cstruct": "glue:register_cstruct"},
    "glue.mxnet_block": {"OperatorBlock": "glue.mxnet.block:OperatorBlock"},
    "glue.mxnet_import": {"import_mxnet": "glue:import_mxnet"},
    "glue.protocol": {"Device": "_memory.protocol:Device"},
    "glue.torch_formula": {"NoForwardMode": "_errors:NoForwardModeError"},
    "glue.torch_module": {"OperatorModule": "glue.torch.module:OperatorModule"},
}


def _find(homes: dict[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    module, new_name = homes[name].split(":")
    return getattr(importlib.import_module(f".{module}", __package__), new_name)


for _name, _homes in _MOVED.items():
    _stand_in = sys.modules[f"{__package__}.{_name}"] = ModuleType(f"{__package__}.{_name}")
    vars(_stand_in)["__getattr__"] = functools.partial(_find, _homes)
