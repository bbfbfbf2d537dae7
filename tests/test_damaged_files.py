"""Whatever is wrong in a pickle, a graph or a manifest, it gives one of our errors or a warning."""

import contextlib
import copy
import json
import pickle
import platform
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operators import Affine, Mul, kernels

import mobula
from mobula_ops._prebuilt import known

WRONG_VALUES = [None, True, -1, 2.5, "text", [], [[]], [-1], ["text"], {}, {"text": 1}]
DEEP = "[" * 100_000 + "]" * 100_000


def damaged(value):
    """Copies of a nested value, each with one part removed or replaced."""
    for key in [*value] if isinstance(value, dict) else range(len(value)):
        inner = damaged(value[key]) if isinstance(value[key], dict | list) else ()
        for part in (..., *WRONG_VALUES, *inner):
            changed = copy.copy(value)
            if part is ...:
                del changed[key]
            else:
                changed[key] = part
            if repr(changed) != repr(value):
                yield changed


square = mobula.elementwise("template <class T> MOBULA_DEVICE T squared(T x) { return x * x; }")


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.mul,
        lambda: Mul,
        lambda: square,
        lambda: mobula.op.Softmax,
        lambda: mobula.op.load("Softmax"),
        lambda: Affine[np.ndarray](scale=2),
    ],
)
def test_a_damaged_pickle_opens_or_raises_one_of_our_errors(make):
    restore, arguments = make().__reduce__()
    refused = 0
    for version, kind, fields in (x for x in damaged([*arguments]) if len(x) == 3):
        try:
            restore(version, kind, fields)
        except mobula.MobulaError:
            refused += 1
    assert refused > 30
    with pytest.raises(pickle.UnpicklingError, match="damaged: its kind is the str 'other'"):
        restore(1, "other", {})


def assert_each_is_refused_or_harmless(recipe, run):
    """Nothing could tell that a parameter has another value, so those are left alone."""
    details = json.loads(recipe)
    texts = [json.dumps(x) for x in damaged(details) if x.get("kwargs") == details["kwargs"]]
    for text in texts:
        with contextlib.suppress(mobula.MobulaError):
            assert_array_equal(run(text), [2, 2])
    bad_values = [{"array": 1}, {"dtype": "x"}, {"unknown": 1}, {}, {"array": ["int8", [9], ""]}]
    texts = [json.dumps({**details, "kwargs": {"scale": value}}) for value in bad_values]
    texts += [recipe.replace('"args": []', f'"args": {DEEP[99_300:-99_300]}'), DEEP, recipe[:-9]]
    for text in texts:
        with pytest.raises(mobula.OperatorError, match="damaged operator"):
            run(text)


@pytest.mark.needs("torch")
def test_a_damaged_torch_graph_is_refused():
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(2)
    graph = make_fx(lambda x: Affine(x, scale=2))(x).graph
    (node,) = (node for node in graph.nodes if "mobula" in str(node.target))
    *arguments, integers, recipe = x, *node.args[1:]
    details = json.loads(recipe) | {"kwargs": node.kwargs}
    assert_each_is_refused_or_harmless(
        json.dumps(details), lambda text: node.target(*arguments, integers, text)
    )
    # This is how the first release wrote every call.
    del details["named"], details["digest"]
    assert_each_is_refused_or_harmless(
        json.dumps(details),
        lambda text: node.target.overloadpacket.default([x], integers, text, device=x.device)[0],
    )


@pytest.mark.needs("mxnet")
def test_a_damaged_mxnet_graph_is_refused():
    mx = mobula.glue.import_mxnet()
    saved = json.loads(Affine(mx.sym.var("x"), scale=2).tojson())
    (node,) = (node for node in saved["nodes"] if node["op"] == "Custom")

    def run(text):
        node["attrs"]["recipe"] = text
        return mx.sym.load_json(json.dumps(saved)).eval(x=mx.nd.ones(2))[0].asnumpy()

    assert_each_is_refused_or_harmless(node["attrs"]["recipe"], run)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundles are x86's")
@pytest.mark.filterwarnings("ignore::mobula_ops.MobulaWarning")
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_damaged_manifest_never_runs_another_function(command, write, tmp_path, has_checksum):
    source = write(
        "Pair/Pair.cpp", "MOBULA_FUNC int one() { return 1; }\nMOBULA_FUNC int two() { return 2; }"
    )
    command("build", source.parent, "--cpu", "x86-64")
    path = source.parent / "prebuilt/manifest.json"
    manifest = json.loads(path.read_text())
    if not has_checksum:  # Only format 1 may lack it.
        manifest["format"] = 1
        del manifest["checksum"]
    swapped = json.dumps(manifest).replace('"one", "two"', '"two", "one"')
    results = []
    with mobula.config.TempConfig(NO_COMPILE=True, CACHE_DIR=tmp_path / "empty"):
        for text in [json.dumps(manifest), swapped, DEEP, *map(json.dumps, damaged(manifest))]:
            known._bundles.clear()
            path.write_text(text)
            try:
                results.append(mobula.load_file(source).two())
            except mobula.CompileError as error:
                results.append(str(error))
    shutil.rmtree(path.parent), known._bundles.clear()
    assert results[0] == 2
    assert all(str(path) in result for result in results[1:3])
    assert all(result == 2 or str(path.parent) in str(result) for result in results)
