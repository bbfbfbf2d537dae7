"""A plugin that lets mypy accept the call of an operator whose class has an `__init__`.

mypy does not know that `register` replaces a class with an operator, so it would check the call
against that `__init__`. To use this, put `plugins = mobula_ops.mypy_plugin` in mypy's settings.
"""

from __future__ import annotations

from collections.abc import Callable

from mypy.nodes import ARG_STAR, ARG_STAR2, TypeInfo
from mypy.plugin import FunctionSigContext, Plugin
from mypy.types import AnyType, FunctionLike, TypeOfAny

__all__ = ["plugin"]

_BASE = "mobula_ops._front_ends.classes.base.OperatorBase"


class _Plugin(Plugin):
    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], FunctionLike] | None:
        symbol = self.lookup_fully_qualified(fullname)
        is_operator = symbol and isinstance(symbol.node, TypeInfo) and symbol.node.has_base(_BASE)
        return _any_arguments if is_operator else None


def _any_arguments(context: FunctionSigContext) -> FunctionLike:
    anything = AnyType(TypeOfAny.special_form)
    return context.default_signature.copy_modified(
        arg_types=[anything, anything],
        arg_kinds=[ARG_STAR, ARG_STAR2],
        arg_names=[None, None],
        ret_type=anything,
    )


def plugin(version: str) -> type[Plugin]:
    return _Plugin
