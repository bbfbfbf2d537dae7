"""Reads one declaration that is marked MOBULA_KERNEL or MOBULA_FUNC."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._dtypes import INT32
from .._errors import SourceError
from .preprocess import MARKERS
from .signature import Form, Parameter, Signature, TemplateParameter, Type
from .tokens import Token, spell
from .types import VOID, Names, read_type

MAX_PARAMETERS = 256

_SPECIFIERS = {"static", "inline", "constexpr", "extern", '"C"', '"C++"', "MOBULA_DEVICE"}
_NULLS = (["nullptr"], ["NULL"], ["0"], ["{", "}"])
_RANDOM_NAMES = ("Random", "mobula::Random", "mobula_ops::Random")
# An operator passes its seed as an array of this type.
_RANDOM = Type(Form.RANDOM, INT32.cpp, INT32, const=True, rank=1)
_STREAMS = ("Stream", "cudaStream_t", "hipStream_t")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}


def python_name(statement: Sequence[Token]) -> str | None:
    """The name that a declaration has in Python, even if the rest of it cannot be read."""
    tokens = without_attributes(statement)
    marker = next(k for k, token in enumerate(tokens) if token.text in MARKERS)
    opening = next((k for k in range(marker, len(tokens)) if tokens[k].text == "("), marker)
    if opening < marker + 2 or not tokens[opening - 1].is_name:
        return None
    name = tokens[opening - 1].text
    return (name.removesuffix("_kernel") or name) if tokens[marker].text == MARKERS[0] else name


def read_declaration(
    statement: Sequence[Token],
    namespaces: tuple[str, ...],
    alias: Callable[[Sequence[str]], Type | None],
    has_body: bool,
) -> Signature | None:
    """Parses a marked declaration. `alias` looks up a typedef by its qualified name.

    Returns None for an explicit specialisation or instantiation. Those need no signature, because
    the compiler uses them when the primary template is called.
    """
    tokens = without_attributes(statement)
    texts = [token.text for token in tokens]
    position = next(k for k, text in enumerate(texts) if text in MARKERS)
    marker, is_kernel = tokens[position], texts[position] == MARKERS[0]

    templates: dict[str, TemplateParameter] = {}
    names = Names(templates, alias)
    start = position
    if "template" in texts[:position]:
        start = texts.index("template")
        if texts[start + 1] != "<" or texts[start + 2] == ">":
            return None
        for index, item in enumerate(_split(tokens, start + 1)[0]):
            template = _template_parameter(item, index, names)
            templates[template.name] = template

    name = python_name(statement)
    if name is None:
        raise marker.error(f"{marker.text} must be followed by a function's name and parameters.")
    opening = texts.index("(", position)
    items, end = _split(tokens, opening)
    if len({token.certainty for token in tokens[start:end]}) > 1:
        raise marker.error(
            f"part of the declaration of {name} is inside an #if that only the compiler can "
            "settle. Move the #if outside the declaration."
        )
    if [[token.text for token in item] for item in items] == [["void"]]:
        items = []
    takes_stream = not is_kernel and bool(items) and _is_stream(items[0])
    items = items[1:] if takes_stream else items
    parameters = tuple(_parameter(item, index, names) for index, item in enumerate(items))
    every_name = [*templates, *(parameter.name for parameter in parameters)]
    if len(set(every_name)) < len(every_name):
        raise marker.error(f"two parameters of {name} have the same name.")

    head = [token for token in tokens[position + 1 : opening - 1] if token.text not in _SPECIFIERS]
    qualifiers: list[str] = []
    while len(head) > 1 and head[-1].text == "::":
        qualifiers.insert(0, head[-2].text)
        del head[-2:]
    if is_kernel:
        _check_kernel(marker, head)
    elif "->" in texts[end:]:
        head = tokens[texts.index("->", end) + 1 :]
    return Signature(
        name,
        texts[opening - 1],
        (*namespaces, *qualifiers),
        is_kernel,
        tuple(templates.values()),
        parameters,
        VOID if is_kernel else _result(marker, head, names),
        takes_stream,
        marker.file,
        marker.line,
        marker.certainty,
        has_body,
    )


def _is_stream(item: list[Token]) -> bool:
    words = [token.text for token in item if token.text not in ("const", "mobula", "::")]
    return 0 < len(words) <= 2 and words[0] in _STREAMS and words[-1].isidentifier()


def _check_kernel(marker: Token, head: list[Token]) -> None:
    if head:
        raise marker.error(
            f"unexpected `{spell(head)[:200]}` after MOBULA_KERNEL, which stands for the return "
            "type. To return a value, use MOBULA_FUNC."
        )


def _result(marker: Token, head: list[Token], names: Names) -> Type:
    try:
        found, extra = read_type(head or [marker], names)
    except SourceError:
        pass
    else:
        if found.form in (Form.VOID, Form.NUMBER, Form.ADDRESS) and not extra:
            return found
    raise marker.error(
        f"cannot read the return type `{spell(head)[:200]}`. A MOBULA_FUNC returns void, a number "
        "or void*."
    )


def _parameter(item: list[Token], index: int, names: Names) -> Parameter:
    declarator, default = _split_default(item)
    found, name = read_type(declarator, names)
    if found.form is Form.UNKNOWN and found.element.removeprefix("::") in _RANDOM_NAMES:
        if default:
            raise item[0].error(f"`{spell(item)[:200]}` cannot have a default. Pass it a seed.")
        found = _RANDOM._replace(reference=found.reference)
    if found.form in (Form.UNKNOWN, Form.VOID):
        raise item[0].error(
            f"the type `{found.element}` in `{spell(item)[:200]}` is not a number type that is "
            "known here. Pass a struct by pointer, and an enum as an integer."
        )
    if found.form is Form.NUMBER:
        found = found._replace(const=False, volatile=False)
    is_pointer = found.form in (Form.POINTER, Form.ADDRESS, Form.STRUCT)
    accepts_none = is_pointer and [token.text for token in default] in _NULLS
    return Parameter(name or f"_{index}", found, spell(default) or None, accepts_none)


def _template_parameter(item: list[Token], index: int, names: Names) -> TemplateParameter:
    declarator, default = _split_default(item)
    texts = [token.text for token in declarator]
    default_text, anonymous = spell(default) or None, f"mobula_template_{index}"
    if "..." in texts or texts[0] == "template":
        raise item[0].error(f"cannot read the template parameter `{spell(item)[:200]}`.")
    if texts[0] in ("typename", "class") and len(texts) <= 2:
        known = _number_type(default, names)
        return TemplateParameter([*texts, anonymous][1], None, default_text, known and known[0])
    known = _number_type(declarator, names)
    if known and known[0].dtype and not known[0].dtype.is_float:
        return TemplateParameter(known[1] or anonymous, known[0], default_text)
    if default and texts[-1] in (">", "*", "type"):  # A constraint such as enable_if.
        return TemplateParameter(anonymous, Type(Form.UNKNOWN, spell(declarator)), default_text)
    raise item[0].error(
        f"cannot read the template parameter `{spell(item)[:200]}`. It can be a typename, an "
        "integer or a bool."
    )


def _number_type(tokens: list[Token], names: Names) -> tuple[Type, str | None] | None:
    try:
        found = read_type(tokens, names) if tokens else None
    except SourceError:
        return None
    return found if found and found[0].form is Form.NUMBER else None


def _split_default(item: list[Token]) -> tuple[list[Token], list[Token]]:
    """Splits a parameter at its `=`, into the declarator and the default, which may be empty."""
    at = next((k for k, token in enumerate(item) if token.text == "="), len(item))
    if at in (0, len(item) - 1) and item[at].text == "=":
        raise item[0].error(f"cannot read the parameter `{spell(item)[:200]}`.")
    return item[:at], item[at + 1 :]


def _split(tokens: Sequence[Token], opening: int) -> tuple[list[list[Token]], int]:
    """The comma-separated items in the brackets at `opening`, and the position after them."""
    items: list[list[Token]] = [[]]
    expected = [_CLOSERS[tokens[opening].text]]
    in_default = False
    for position in range(opening + 1, len(tokens)):
        token, top_level = tokens[position], len(expected) == 1
        if token.text == expected[-1]:
            expected.pop()
        elif token.text == "<":
            # In a default argument, spacing decides: `a < b` is a comparison and `a<b, c>` is a
            # template. Inside other brackets the difference does not matter, because no comma there
            # ends an item.
            is_template = not in_default or (tokens[position - 1].is_name and not token.is_spaced)
            if is_template and (top_level or expected[-1] == ">"):
                expected.append(">")
        elif token.text in _CLOSERS:
            expected.append(_CLOSERS[token.text])
        if not expected:
            if items == [[]]:
                return [], position + 1
            if all(items) and len(items) <= MAX_PARAMETERS:
                return items, position + 1
            raise token.error(f"a parameter is empty, or there are more than {MAX_PARAMETERS}.")
        if top_level and token.text == ",":
            items.append([])
            in_default = False
        else:
            items[-1].append(token)
            in_default |= top_level and token.text == "="
    raise tokens[opening].error(
        f"this `{tokens[opening].text}` is never closed. If a default compares with `<`, put it in "
        "parentheses."
    )


def without_attributes(tokens: Sequence[Token]) -> list[Token]:
    """Removes each `[[...]]` and `__attribute__((...))`."""
    kept: list[Token] = []
    depth = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        pair = (token.text, following and following.text)
        if token.text in MARKERS:
            kept.append(token)
        elif depth or pair == ("[", "["):
            depth += (token.text in "([") - (token.text in ")]")
        elif token.text == "(" and kept and kept[-1].text == "__attribute__":
            kept.pop()
            depth = 1
        else:
            kept.append(token)
    return kept
