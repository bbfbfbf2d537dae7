"""One value of each kind that a user can pickle, grouped by the framework that it needs.

A pickle names the modules that define its classes and functions, private ones included. When one
of those moves, `python tests/stored_kinds.py FOLDER OUTPUT` stores the new names as a further
fixture. FOLDER is a copy of fixtures/Layers that is deleted afterwards, so that the pickles refer
to a folder that has moved. The existing fixtures are never written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from operators import Affine, Exp, Mul, kernels

import mobula

SWISH = "template <typename T> T stored_swish(T x, T beta) { return x * math::sigmoid(beta * x); }"
FUNCTIONS = [
    *("elementwise", "empty", "load_file", "load_source", "matmul", "size", "vjp", "zeros"),
    *("const.req", "utils.list_gpus", "op.load", "op.register", "config.TempConfig"),
    *("glue.HostAdapter", "glue.Step", "glue.import_mxnet", "glue.register_cstruct"),
    *("glue.backend.get_var_glue", "testing.assert_almost_equal", "testing.assert_file_exists"),
    *("testing.check", "testing.gradcheck", "testing.to_numpy", "testing.to_tuple"),
]


def public(path):
    found = mobula
    for name in path.split("."):
        found = getattr(found, name)
    return found


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("Nothing was raised.")


def numpy_kinds(folder):
    loaded = mobula.op.load(folder)
    instance = Affine[np.ndarray](scale=2)
    instance.scale = 3
    instance(np.ones(1))
    restore, (_, *rest) = Mul.__reduce__()
    with mobula.config.TempConfig(NO_COMPILE=True):
        no_compiler = raised(mobula.load_source("MOBULA_FUNC void never_built() {}").never_built)
    seeing = type("Seeing", (), {"infer_shape": Mul.infer_shape})
    seeing.forward = lambda self, x: devices.append(self.device) or x
    devices = []
    mobula.op.register(seeing)(np.ones(1))
    errors = [public(name) for name in mobula.__all__ if name.endswith(("Error", "Warning"))]
    return {
        "functions": {path: public(path) for path in FUNCTIONS},
        "errors": {kind.__name__: kind("the message") for kind in errors},
        "private errors": {
            "missing file": raised(lambda: mobula.op.load("/no/such/Folder")),
            "source": raised(lambda: mobula.elementwise("// nothing")),
            "no compiler": type(no_compiler)("the message"),
            "restore": raised(lambda: restore(99, *rest)),
            "absent member": raised(lambda: instance.dx),
        },
        "device": devices[0],
        "bfloat16": mobula.bfloat16,
        "settings": mobula.config.TempConfig(HOST_NUM_THREADS=3),
        "report": mobula.testing.check(Exp, np.ones(2)),
        "address": mobula.glue.backend.get_var_glue(np.ones(1)).Tensor(np.ones(1)),
        "kernel's method": kernels.mul.build,
        "operator's method": Affine.as_module,
        "operator on NumPy": Affine[np.ndarray],
        "instance": instance,
        "instance's method": instance.forward,
        "formula instance": mobula.elementwise(SWISH)[np.ndarray](beta=0),
        "derived formula": mobula.op.FakeQuant,
        "folder's kernels": loaded.func,
        "folder's operators": loaded.op,
        "folder's operator": loaded.op.Stepped,
        "folder's object": loaded.op.Stepped.layer(10),
    }


def torch_kinds():
    import torch

    weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    ones = torch.ones(1)
    return {
        "operator on torch": Affine[torch.Tensor],
        "model": torch.nn.Sequential(
            Affine.as_module(weight=weight, bias=torch.ones(2), scale=3),
            mobula.elementwise(SWISH).as_module(beta=0),
        ),
        "no forward mode": raised(lambda: torch.func.jvp(Exp, (ones,), (ones,))),
    }


def mxnet_kinds():
    mx = mobula.glue.import_mxnet()
    return {
        "operator on mx.nd": Affine[mx.nd.NDArray],
        "operator on mx.sym": Affine[mx.sym.Symbol],
        "block": Affine.as_block(weight=mx.nd.array([1, 2]), scale=3),
    }


if __name__ == "__main__":
    import torch

    folder, output = sys.argv[1], Path(sys.argv[2])
    output.mkdir()
    (output / "numpy.pickle").write_bytes(pickle.dumps(numpy_kinds(folder)))
    (output / "mxnet.pickle").write_bytes(pickle.dumps(mxnet_kinds()))
    torch.save(torch_kinds(), output / "torch.pt")
