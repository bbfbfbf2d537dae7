"""Checks that a value from a stored file has the form that its reader expects."""

from __future__ import annotations

from typing import Any


def fits(value: Any, form: Any) -> bool:
    """A form is one of these:

    str, int | None   an instance of that type. A bool does not count as an int
    [form]            a list or tuple of any length
    (form, form)      a list or tuple of exactly those items
    {form: form}      a dict
    """
    if isinstance(form, dict):
        ((key, item),) = form.items()
        return isinstance(value, dict) and fits([*value.items()], [(key, item)])
    if isinstance(form, list | tuple):
        if not isinstance(value, list | tuple):
            return False
        forms = form * len(value) if isinstance(form, list) else form
        return len(forms) == len(value) and all(map(fits, value, forms))
    return isinstance(value, form) and not (form is int and isinstance(value, bool))
