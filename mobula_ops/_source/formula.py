"""Reads a formula: the last function in the source that is given to mobula.elementwise."""

from __future__ import annotations

import re

from .._errors import SourceError
from .declarations import read_declaration, without_attributes
from .reader import Function, read
from .signature import Form, Signature
from .source import Source
from .tokens import tokenize

_EXAMPLE = "`template <typename T> MOBULA_DEVICE T name(T x, ...)`"


def read_formula(source: Source) -> Signature:
    last = read(source).last_function
    if last is None:
        raise SourceError(
            f"{source.file.label}:1: there is no function. Define one, as {_EXAMPLE}."
        )
    signature = _signature(last)
    where = f"{signature.place}: {signature.name}"
    if len(signature.templates) != 1 or signature.templates[0].value_type:
        raise SourceError(f"{where} must be a template over one type, as {_EXAMPLE}.")
    name = signature.templates[0].name
    for parameter in signature.parameters:
        if parameter.type.form is not Form.NUMBER:
            raise SourceError(
                f"{where} takes one element of each argument, so `{parameter}` must be a {name}."
            )
    if not any(parameter.type.template for parameter in signature.parameters):
        raise SourceError(f"{where} needs a parameter of type {name}.")
    if not signature.result.template:
        raise SourceError(f"{where} must return {name}, not {signature.result}.")
    _refuse_type_tests(source, name)
    return signature


def _refuse_type_tests(source: Source, name: str) -> None:
    """Refuses code that tests whether T is float or double, such as `is_same_v<T, float>`.

    In a formula, T is a class. Such a test would compile, and silently take the wrong branch.
    """
    real, own = "(?:float|double)", re.escape(name)
    tests = (
        rf"is_same(?:_v)? < (?:{own} , {real}|{real} , {own}) >",
        rf"is_(?:floating_point|arithmetic)(?:_v)? < {own} >|sizeof \( {own} \)",
        rf"template < > [^{{;=]*\b{real}\b",
    )
    tokens = [token for line in tokenize(source.text, source.file) for token in line]
    text = " ".join('""' if {'"', "'"} & {*token.text} else token.text for token in tokens)
    if found := re.search("|".join(tests), text):
        raise tokens[text.count(" ", 0, found.start())].error(
            f"in a formula, {name} is a class, and is neither float nor double. To "
            f"tell the precision, use std::numeric_limits<{name}>, as with ::epsilon() or ::digits."
        )


def _signature(function: Function) -> Signature:
    """Parses an unmarked function, by inserting MOBULA_FUNC into its declaration."""
    tokens = without_attributes(function.statement)
    texts = [token.text for token in tokens]
    opening = texts.index("(")
    found = None
    if texts[:2] == ["template", "<"] and ">" in texts[:opening] and texts[2] != ">":
        start = texts.index(">") + 1
        head = [token for token in tokens[start:opening] if token.text != "MOBULA_INLINE"]
        if "->" not in texts:  # Whatever `auto` turns out to be is converted to T.
            head = [tokens[3] if token.text == "auto" else token for token in head]
        marked = [*tokens[:start], tokens[start]._replace(text="MOBULA_FUNC"), *head]
        found = read_declaration(
            marked + tokens[opening:], function.namespaces, function.alias, True
        )
    if found is None:
        raise tokens[0].error(f"the last function is the operator, and must be like {_EXAMPLE}.")
    return found
