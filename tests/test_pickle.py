import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from operators import Affine, Mul, kernels, operator

import mobula

X = np.float32([1, 2])
FOLDER_OPERATOR = """
import mobula

@mobula.op.register
class Shift:
    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        return x + mobula.func.step()
"""


@pytest.fixture
def folder(write):
    write("Shift/Shift.cpp", "MOBULA_FUNC int step() { return 3; }")
    return write("Shift/Shift.py", FOLDER_OPERATOR).parent


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_everything_survives_a_copy_in_the_same_process(clone, folder):
    instance = Affine[np.ndarray](scale=2)
    instance(X)
    local = operator(lambda self, x: -x)
    loaded = mobula.op.load(folder)
    out = np.zeros_like(X)
    clone(kernels).mul(2, X, X, out)
    clone(kernels.mul)(2, X, out, out)
    assert out.tolist() == [1, 8]
    assert all(clone(op) is op for op in (Mul, local, loaded.op.Shift, mobula.op.ROIAlign, loaded))
    assert clone(instance)(X).tolist() == [2, 4]


def test_everything_opens_in_a_new_process_that_has_loaded_nothing(python, write, folder):
    from_file = mobula.load_file(
        write("gone.cpp", "MOBULA_FUNC int f() { return V; }"), flags=["-DV=4"]
    )
    things = [kernels.mul, from_file, Mul, mobula.op.load(folder).op.Shift, Affine[np.ndarray](5)]
    write("things", pickle.dumps(things))
    (folder.parent / "gone.cpp").unlink()
    code = """
        import pickle, numpy as np
        mul, from_file, Mul, Shift, affine = pickle.load(open("things", "rb"))
        x = np.float32([2])
        mul(1, x, x, x)
        print(x, from_file.f(), Mul(x, x), Shift(x), affine(x))
    """
    assert python(code) == "[4.] 4 [16.] [7.] [20.]"


@pytest.mark.needs("torch")
def test_a_torch_model_that_holds_an_operator_trains_in_a_new_process(python, write):
    model = """
        import torch, mobula
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.pool = mobula.op.ROIAlign
                self.image = torch.nn.Parameter(torch.ones(1, 1, 2, 2))
            def forward(self):
                return self.pool(self.image, torch.tensor([[0.0, 0, 0, 1, 1]]), 1, 1.0, 1)
    """
    write("model.py", model)
    python("import copy, torch, model; torch.save(copy.deepcopy(model.Model()), 'saved')")
    code = """
        import torch
        model = torch.load("saved", weights_only=False)
        model().backward()
        print(model.image.grad.flatten().tolist())
    """
    assert python(code) == str([0.25] * 4)


def test_a_moved_folder_is_found_once_loaded_and_explained_until_then(python, write, folder):
    write("op", pickle.dumps(mobula.op.load(folder).op.Shift))
    (folder.parent / "elsewhere").mkdir()
    folder.rename(folder.parent / "elsewhere/Shift")
    use = "print(pickle.load(open('op', 'rb'))(np.ones(1)))"
    python(f"import pickle, numpy as np; {use}", status=1)
    assert "call mobula.op.load() on it first" in python.stderr
    assert (
        python(f"import pickle, numpy as np, mobula; mobula.op.load('elsewhere/Shift'); {use}")
        == "[4.]"
    )


def test_a_folders_own_classes_and_factory_made_operators_open_too(python, write, tmp_path):
    text = """
        import mobula
        from .layers import Layer

        def make(step):
            @mobula.op.register(f"Add{step}")
            class Add:
                def infer_shape(self, in_shape): return in_shape, in_shape
                def forward(self, x): return x + step
            return Add

        class Net(Layer): pass
        mobula.testing.made = Net(make(5))
    """
    write("my net/layers.py", "class Layer:\n    def __init__(self, op): self.op = op")
    write("my net/__init__.py", text)
    save = "open('net', 'wb').write(pickle.dumps(mobula.testing.made))"
    python(f"import pickle, mobula; mobula.op.load('my net'); {save}")
    use = "import pickle, numpy as np; print(pickle.load(open('net', 'rb')).op(np.ones(1)))"
    assert python(use) == "[6.]"
    (tmp_path / "moved").mkdir()
    (tmp_path / "my net").rename(tmp_path / "moved/my net")
    assert python(f"import mobula; mobula.op.load('moved/my net'); {use}") == "[6.]"


def test_an_operator_from_inside_a_function_is_explained_in_another_process(python, write):
    write("op", pickle.dumps(operator(lambda self, x: x)))
    python("import pickle; pickle.load(open('op', 'rb'))", status=1)
    assert "Sample was defined inside a function" in python.stderr


def test_the_stored_pickle_of_format_1_opens():
    """Never regenerate the fixture: it stands for what users have saved."""
    stored = pickle.loads((Path(__file__).parent / "fixtures/format-1.pickle").read_bytes())
    assert stored["kernel"](20) == stored["kernels"].add(20) == 42
    assert stored["file kernel"]() == 7
    assert stored["built-in"] is stored["folder"].op.ROIAlign is mobula.op.ROIAlign
    assert stored["module operator"] is Mul
    assert stored["instance"](X).tolist() == [3, 6]


def test_a_newer_format_says_to_upgrade():
    restore, (_, *rest) = Mul.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="Upgrade"):
        restore(99, *rest)
