"""The built-in operators, each with its reference and samples."""

import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

from mobula.op_library import LIBRARY_DIR

FOLDERS = {
    {"Convolution": "Conv2D", "Transpose": "Transpose2D"}.get(path.name, path.name): path.name
    for path in sorted(Path(LIBRARY_DIR).glob("[A-Z]*"))
}


def part(name, module):
    return getattr(importlib.import_module(f"mobula.op_library.{FOLDERS[name]}.{module}"), module)


SAMPLES = {name: part(name, "samples")() for name in FOLDERS}
FIRST = {name: next(iter(samples.values())) for name, samples in SAMPLES.items()}
each_operator = pytest.mark.parametrize("name", FOLDERS)


def each_sample(*names):
    cases = {f"{n}, {title}": (n, *s) for n in names or FOLDERS for title, s in SAMPLES[n].items()}
    return pytest.mark.parametrize(("name", "inputs", "parameters"), cases.values(), ids=cases)


def expected(name, inputs, parameters):
    reference = part(name, "reference")
    declared = inspect.signature(reference).parameters
    return reference(*inputs, **{k: v for k, v in parameters.items() if k in declared})


def cast(inputs, dtype):
    return [None if x is None else x.astype(dtype) for x in inputs]


def seed_like(y):
    return np.random.default_rng(1).normal(size=y.shape).astype(y.dtype)
