"""Writes small programs in the compiler's IR, for the tests of its parts."""

import contextlib

from mobula_ops._compiler.building import Builder
from mobula_ops._compiler.ir import Loop, LoopKind, Memory, Program, Range, Value, constant
from mobula_ops._dtypes import FLOAT64, INT64


def integer(number):
    return constant(number, INT64)


class Sketch(Builder):
    """A kernel whose only number is a length, n."""

    def __init__(self):
        super().__init__()
        self.n = Value(INT64, "n")

    def array(self, name, role, size=None):
        memory = Memory(name, FLOAT64, role)
        self.emit("declare", size or self.n, target=memory)
        return memory

    def load(self, memory, index):
        return self.compute("load", index, target=memory)

    @contextlib.contextmanager
    def loop(self, stop, kind=LoopKind.SERIAL, is_backwards=False):
        span = Range(Value(INT64, "i"), integer(0), stop, kind, is_backwards)
        with self.block() as body:
            yield span.counter
        self.statements.append(Loop(body, self.place, span))

    def program(self, **fields):
        return Program((self.n,), frozenset([self.n]), self.statements, **fields)
