"""Checks an operator, and then one whose gradient has a slip."""

from pathlib import Path

import numpy as np

import mobula

Swish = mobula.op.load("Swish", Path(__file__).parent).op.Swish
x = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
print(mobula.testing.check(Swish, x, reference=lambda x: x / (1 + np.exp(-x))))


@mobula.op.register
class Slipped(Swish):
    def backward(self, dy):
        super().backward(dy)
        self.dx[3, 4] = 0


try:
    mobula.testing.check(Slipped, x)
except AssertionError as error:
    print(error)
