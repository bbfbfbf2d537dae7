"""The built-in operators, each with its reference, its samples and its traits."""

import functools
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

from mobula.op_library import LIBRARY_DIR
from mobula.op_library.common.traits import Traits


def module_in(folder, module):
    return importlib.import_module(f"mobula.op_library.{folder}.{module}")


def traits_in(folder):
    return getattr(module_in(folder, "samples"), "TRAITS", Traits())


# Each of these tables is keyed by the operator's name.
FOLDERS = {
    traits_in(path.name).name or path.name: path.name
    for path in sorted(Path(LIBRARY_DIR).glob("[A-Z]*"))
}
TRAITS = {name: traits_in(folder) for name, folder in FOLDERS.items()}
REFERENCES = {name: module_in(folder, "reference").reference for name, folder in FOLDERS.items()}
SAMPLES = {name: module_in(folder, "samples").samples() for name, folder in FOLDERS.items()}
FIRST = {name: next(iter(samples.values())) for name, samples in SAMPLES.items()}

each_operator = pytest.mark.parametrize("name", FOLDERS)
each_sample_title = pytest.mark.parametrize(
    ("name", "title"),
    [pytest.param(n, title, id=f"{n}, {title}") for n in FOLDERS for title in SAMPLES[n]],
)


def each_sample(*names):
    cases = {f"{n}, {title}": (n, *s) for n in names or FOLDERS for title, s in SAMPLES[n].items()}
    return pytest.mark.parametrize(("name", "inputs", "parameters"), cases.values(), ids=cases)


def expected(name, inputs, parameters):
    declared = inspect.signature(REFERENCES[name]).parameters
    return REFERENCES[name](*inputs, **{k: v for k, v in parameters.items() if k in declared})


@functools.cache
def is_differentiable(name):
    """Asks the reference, so that a fault in the operator cannot turn the gradients' tests off."""
    return expected(name, *FIRST[name]).dtype.kind == "f"


def cast(inputs, dtype):
    return [x if x is None or x.dtype.kind != "f" else x.astype(dtype) for x in inputs]


def seed_like(y):
    return np.random.default_rng(1).normal(size=y.shape).astype(y.dtype)
