"""The built-in operators that an export can hold give what the toolkit's do."""

import importlib

import numpy as np
import pytest
from exporting import export
from library import FOLDERS, SAMPLES, TRAITS, cast, expected

import mobula

NAMES = [name for name in FOLDERS if getattr(getattr(mobula.op, name), "exports_base", False)]
CALLS = """
import mobula
from library import SAMPLES, cast
for name in ("CvtColor", "DeformAttention"):
    for inputs, parameters in SAMPLES[name].values():
        getattr(mobula.op, name)(*cast(inputs, "f8"), **parameters)
"""


def as_exported(name, parameters):
    """The parameters that docs/exports.md says are different."""
    parameters = dict(parameters)
    if name in ("PSROIPool", "ROIAlignRotated"):
        parameters["rows"], parameters["columns"] = np.broadcast_to(
            parameters.pop("pooled_size"), 2
        )
    if name == "DeformPSROIPool":
        parameters.setdefault("part_size", parameters["pooled_size"])
    if name == "CvtColor":
        spaces = map(["RGB", "BGR", "GRAY", "YUV"].index, parameters.pop("mode").split("2"))
        parameters = dict(zip(("From", "To"), spaces, strict=True), results=3)
    return parameters


def test_every_operator_of_one_kernel_or_one_formula_is_exported(tmp_path, monkeypatch):
    assert len(NAMES) == 15
    words = *NAMES, "-o", "built_in", "--dtypes=float64", "--run=Ops/calls.py"
    export(tmp_path, {"calls.py": CALLS}, *words)
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("built_in")
    for name in NAMES:
        for inputs, parameters in SAMPLES[name].values():
            found = getattr(package, name)(*cast(inputs, "f8"), **as_exported(name, parameters))
            if TRAITS[name].is_random:
                right = getattr(mobula.op, name)(*inputs, **parameters)
            else:
                right = expected(name, inputs, parameters)
            np.testing.assert_allclose(found, right, 1e-7, 1e-9, err_msg=name)
    with pytest.raises(RuntimeError, match="p <= 1"):
        package.Dropout(np.ones(3), p=1.5)
