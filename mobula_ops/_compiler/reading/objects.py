"""The objects of an opaque kernel, as far as survey.py needs to tell them apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field

from .tree import Node

# The one part that stands for all the elements of an array or a container.
_ELEMENTS = "[]"


@dataclass(eq=False)
class Object:
    """A variable, a temporary or an array, or a field or the elements of another object."""

    name: str = ""
    # The run of a parallel loop in which it was made, or 0 outside any.
    loop: int = 0
    # Whether all the threads see the same one, as they do an argument's array or a global.
    is_shared: bool = False
    is_const: bool = False
    is_element: bool = False
    whole: Object | None = None
    # What it, or any part of it, may point to or call.
    targets: set[Object | Callee] = field(default_factory=set)
    parts: dict[str, Object] = field(default_factory=dict)

    def part(self, name: str) -> Object:
        if name not in self.parts:
            is_element = self.is_element or name == _ELEMENTS
            self.parts[name] = Object(
                self.name, self.loop, self.is_shared, self.is_const, is_element, self
            )
        return self.parts[name]

    @property
    def elements(self) -> Object:
        return self.part(_ELEMENTS)

    def with_parts(self) -> Iterator[Object]:
        yield self
        for part in [*self.parts.values()]:
            yield from part.with_parts()

    def reach(self) -> set[Object | Callee]:
        """Its targets, with those that were given to the object of which it is a part."""
        return self.targets | self.whole.reach() if self.whole else {*self.targets}

    def copy_from(self, source: Object) -> None:
        """Nothing is forgotten, since the copy may stand in a branch."""
        if self not in source.with_parts():
            self.targets |= source.reach()
            for name, part in [*source.parts.items()]:
                self.part(name).copy_from(part)


@dataclass(eq=False)
class Scope:
    """What the names in one call of a function stand for."""

    variables: MutableMapping[Node, set[Object]]
    this: set[Object]


@dataclass(eq=False)
class Callee:
    """A function, or a lambda with the scope in which it stands."""

    node: Node
    scope: Scope | None = None


def targets_of(objects: Iterable[Object]) -> set[Object | Callee]:
    return {target for x in objects for part in x.with_parts() for target in part.reach()}


def pointees(objects: Iterable[Object]) -> set[Object]:
    return {x for x in targets_of(objects) if isinstance(x, Object)}


def callees(objects: Iterable[Object]) -> list[Callee]:
    found = [x for x in targets_of(objects) if isinstance(x, Callee)]
    return sorted(found, key=lambda x: x.node.span)
