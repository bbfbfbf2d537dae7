"""Finds the code that a function may reach, through the helpers, classes and macros that it uses.

Definitions are matched by name alone, so the answer may hold more than the function really reaches.
"""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence

from .scopes import uses_outer
from .statements import OPERATORS, Statement


class Reach:
    def __init__(
        self,
        statements: Sequence[Statement],
        functions: Collection[str] | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        """Without `functions`, every statement is reached. `uses` never reports `ignored` words."""
        self._ignored = ignored
        # The names of the definitions that are reached.
        self.definitions: set[str] = set()
        # For each word, the words of each reached statement that has it.
        self._places: dict[str, list[list[str]]] = collections.defaultdict(list)
        if functions is None:
            for statement in statements:
                self._add(statement)
            return
        by_name = collections.defaultdict(list)
        for statement in statements:
            for name in statement.names:
                by_name[name].append(statement)
        pending = {*functions, OPERATORS}
        while pending:
            self.definitions.add(name := pending.pop())
            for statement in by_name.pop(name, ()):
                mentioned = self._add(statement) & by_name.keys()
                pending |= {x for x in mentioned if uses_outer(statement.words, x)}

    def uses(self, *words: str) -> set[str]:
        """Which of the words the reached code uses. One that ends in * is a prefix."""
        prefixes = tuple(word[:-1] for word in words if word.endswith("*"))
        found = self._places.keys() & words
        found |= {word for word in self._places if word.startswith(prefixes)} if prefixes else set()
        return {word for word in found if word not in self._ignored and self._is_used(word)}

    def _is_used(self, word: str) -> bool:
        return not word.isidentifier() or any(uses_outer(x, word) for x in self._places[word])

    def _add(self, statement: Statement) -> set[str]:
        """Returns its words. A method is also there as ".name", and a qualified name in full."""
        words = statement.words
        found = {*words}
        for k, word in enumerate(words[:-1]):
            if word in (".", "->") and words[k + 2 : k + 3] == ["("]:
                found.add(f".{words[k + 1]}")
            elif word == "::":
                found.add("".join(words[k - 1 : k + 2]))
        for word in found:
            self._places[word].append(words)
        return found
