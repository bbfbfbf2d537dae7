"""Reads the declarations of `__global__` functions, whose templates have no arguments yet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

from ..._source.cuda_declarations import CudaDeclaration, CudaParameter, CudaTemplate, Field
from ..request import Refusal, TranslationUnit
from .kernel import on_own_thread
from .layouts import is_number, narrow_dtype_of
from .tree import Node, Type, parse

_TEMPLATE_PARAMETER = re.compile(r"(?:const |volatile )*type-parameter-0-(\d+)")
_ACCUMULATOR = re.compile(
    r"(?:const )?(?:typename )?[\w:]*\b(?:opmath|acc)_type<(\w+)(?:, \w+)?>.*"
)
_ACCESSOR = re.compile(r".*\bGenericPackedTensorAccessor<.*?, (\w+), .*")
_MOST_FIELDS = 200
_SUPPORTED = "a number, a pointer to numbers or vectors, an accessor, or a struct of numbers"


def read_declarations(
    unit: TranslationUnit, names: Sequence[str]
) -> list[CudaDeclaration | Refusal]:
    """Raises Refusal if libclang finds an error."""

    def read(_: object) -> list[CudaDeclaration | Refusal]:
        functions = [*_functions_in(parse(unit).root)]
        return [_only([x for x in functions if x.name == name]) for name in names]

    return on_own_thread(read)


def _functions_in(scope: Node) -> Iterator[Node]:
    for x in (x for x in scope.children if x.is_authors):
        if x.kind in ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL"):
            yield from _functions_in(x)
        elif "global" in x.marks and (x.kind == "FUNCTION_TEMPLATE" or not x.template_arguments):
            yield x


def _only(functions: Sequence[Node]) -> CudaDeclaration | Refusal:
    """The last declaration has the best names, and the first has the defaults."""
    if len({(x.path, x.type.spelling) for x in functions}) > 1:
        return Refusal(functions[-1].place, "another kernel has its name. Rename one of them")
    try:
        first, last = (_Declaration(functions[k]).read() for k in (0, -1))
    except Refusal as refusal:
        return refusal
    pairs = zip(first.parameters, last.parameters, strict=True)
    return last._replace(parameters=tuple(b._replace(default=a.default) for a, b in pairs))


class _Declaration:
    def __init__(self, function: Node) -> None:
        self._function = function
        self._templates = [
            x
            for x in function.children
            if x.kind.startswith("TEMPLATE_T") or x.kind == "TEMPLATE_NON_TYPE_PARAMETER"
        ]
        self._names = [x.name or f"mobula_template_{k}" for k, x in enumerate(self._templates)]

    def read(self) -> CudaDeclaration:
        function = self._function
        parameters = (x for x in function.children if x.kind == "PARM_DECL")
        return CudaDeclaration(
            function.name,
            tuple(x if x.isidentifier() else "" for x in function.path),
            *function.place,
            tuple(map(self._template, self._templates, self._names)),
            tuple(self._parameter(x, x.name or f"_{k}") for k, x in enumerate(parameters)),
        )

    def _template(self, node: Node, name: str) -> CudaTemplate:
        default = f" = {text}" if (text := self._default(node)) else ""
        if node.kind == "TEMPLATE_TYPE_PARAMETER" and "..." not in dict(node.tokens()):
            return CudaTemplate(name, f"typename {name}{default}", name)
        number = node.kind == "TEMPLATE_NON_TYPE_PARAMETER" and self._number(node.type, self._names)
        if not number:
            raise Refusal(node.place, f"its template parameter '{name}' is no type and no integer")
        argument = f"({node.type.spelling}){name}" if node.type.kind.name == "ENUM" else name
        return CudaTemplate(name, f"{number} {name}{default}", argument)

    def _default(self, node: Node) -> str:
        words = [word for word, _ in node.tokens()]
        if "=" not in words:
            return ""
        value = node.operands[-1] if node.operands else None
        if value and node.type.kind.name == "POINTER":
            return "nullptr"
        if value and value.number is not None and abs(value.number) < 1e308:
            return repr(value.number)
        return " ".join(words[words.index("=") + 1 :])

    def _parameter(self, node: Node, name: str) -> CudaParameter:
        kind, names, default = node.type, self._names, self._default(node)
        found = _ACCUMULATOR.fullmatch(node.spelled_type)
        wide = f"::mobula_ops::acc_t<{found[1]}>" if found and found[1] in names else None
        if kind.kind.name == "POINTER" or kind.kind.name.endswith("ARRAY"):
            item = kind.get_pointee() if kind.kind.name == "POINTER" else kind.element_type
            is_const = item.spelling.startswith("const ")
            if number := wide or self._number(item, names):
                return CudaParameter(name, "pointer", number, is_const, "", default)
            fields = [*self._fields(node, item, "", names)]
            if len({x.element for x in fields}) == 1:
                length = str(len(fields)) * (len(fields) > 1)
                return CudaParameter(name, "pointer", fields[0].element, is_const, length, default)
        elif number := wide or self._number(kind, names):
            return CudaParameter(name, "number", number, default=default)
        elif accessor := _ACCESSOR.fullmatch(kind.spelling):
            item = kind.get_template_argument_type(0).get_canonical()
            if number := self._number(item, names):
                is_const, rank = item.spelling.startswith("const "), accessor[1].rstrip("UL")
                return CudaParameter(
                    name, "accessor", number, is_const, rank if rank.isdecimal() else accessor[1]
                )
        elif 0 < len(fields := [*self._fields(node, kind, "", names)]) <= _MOST_FIELDS:
            return CudaParameter(name, "struct", fields=(*fields,))
        self._refuse(node)

    def _number(self, kind: Type, names: Sequence[str | None]) -> str | None:
        """How a MOBULA_KERNEL spells it. `names` are those of the template's parameters."""
        if found := _TEMPLATE_PARAMETER.fullmatch(kind.spelling):
            return names[int(found[1])]
        if narrow := narrow_dtype_of(self._function, kind):
            return narrow.cpp
        if kind.kind.name == "ENUM":
            return self._number(kind.get_declaration().enum_type.get_canonical(), names)
        spelling = re.sub(r"\b(const|volatile) ", "", kind.spelling)
        return spelling if is_number(self._function, kind) else None

    def _fields(
        self, parameter: Node, kind: Type, path: str, names: Sequence[str | None]
    ) -> Iterator[Field]:
        if number := self._number(kind, names):
            yield Field(path, number)
            return
        if kind.kind.name == "CONSTANTARRAY":
            for k in range(min(kind.element_count, _MOST_FIELDS + 1)):
                yield from self._fields(parameter, kind.element_type, f"{path}[{k}]", names)
            return
        declaration = parameter.declaration_of(kind)
        if declaration.kind == "CLASS_TEMPLATE":
            count = kind.get_num_template_arguments()
            given = (kind.get_template_argument_type(k).get_canonical() for k in range(count))
            names = [self._number(x, names) for x in given]
            members = [
                x
                for x in (declaration.definition or declaration).children
                if x.kind == "FIELD_DECL"
            ]
        elif declaration.kind in ("STRUCT_DECL", "CLASS_DECL"):
            members = parameter.fields_of(kind)
        else:
            self._refuse(parameter)
        if any(x.kind == "CXX_BASE_SPECIFIER" for x in declaration.pattern.children):
            self._refuse(parameter)
        for x in members:
            yield from self._fields(parameter, x.type, f"{path}.{x.name}", names)

    def _refuse(self, parameter: Node) -> NoReturn:
        reason = f"its parameter `{parameter.spelled_type} {parameter.name}` is not {_SUPPORTED}"
        raise Refusal(parameter.place, reason)
