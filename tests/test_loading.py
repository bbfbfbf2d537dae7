"""`op.load`: where it looks, what it publishes, and when it runs a folder again."""

import os
import pickle
import sys

import numpy as np
import pytest

import mobula

OPERATOR = """
import mobula
{prelude}

@mobula.op.register
class {name}:
    def infer_shape(self, in_shape):
        return in_shape, [in_shape[0]]

    def forward(self, x):
        return x + {value}
"""
X = np.zeros(1)


def operator_text(name, value, prelude=""):
    return OPERATOR.format(name=name, value=value, prelude=prelude)


def kernel_text(name, value):
    return f"MOBULA_FUNC int {name}() {{ return {value}; }}"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_publishes_a_kernel_and_an_operator_of_one_name(write, tmp_path):
    write("Shift/Shift.cpp", kernel_text("Shift", 1))
    write("Shift/Shift.py", operator_text("Shift", "mobula.func.Shift()"))
    loaded = mobula.op.load("Shift")
    assert (mobula.func.Shift(), mobula.op.Shift(X)[0]) == (1, 1)
    assert (loaded.func.Shift, loaded.op.Shift) == (mobula.function.Shift, mobula.operator.Shift)
    assert sorted(os.listdir(tmp_path / "Shift")) == ["Shift.cpp", "Shift.py"]


def test_every_spelling_of_a_path_gives_the_same_load(write, tmp_path):
    write("ops/Shift/__init__.py", operator_text("Shift", 1))
    spellings = [
        ("ops/Shift",),
        ("./ops/../ops/Shift/",),
        ("Shift", "ops"),
        ("../Shift", "ops/Shift"),
    ]
    spellings += [(tmp_path / "ops/Shift",), ("Shift", tmp_path / "ops")]
    assert len({mobula.op.load(*arguments) for arguments in spellings}) == 1
    assert mobula.op.Shift(X) == 1


def test_the_named_file_wins_over_init_and_a_missing_folder_is_explained(write, tmp_path):
    write("Shift/Shift.py", operator_text("Shift", 1))
    write("Shift/__init__.py", "raise RuntimeError")
    assert mobula.op.load("Shift").op.Shift(X) == 1
    with pytest.raises(
        FileNotFoundError, match=f"no Nope.cpp, Nope.cu, Nope.py or __init__.py in {tmp_path}"
    ):
        mobula.op.load("Nope")
    with pytest.raises(AttributeError, match=r"no 'Nope' among .* mobula.op.load\(\)"):
        mobula.op.Nope(X)


def test_a_folder_never_takes_its_bare_name_and_can_import_its_neighbours(write, tmp_path):
    write("utils/utils.py", operator_text("Shift", "STEP", "from .settings import STEP"))
    write("utils/settings.py", "STEP = 4")
    assert mobula.op.load("utils").op.Shift(X) == 4
    assert not {"utils", "settings"} & set(sys.modules)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    "edited",
    ["Sum/Sum.py", "Sum/Sum.cpp", "Sum/b.h", "Sum/extra.cpp", "Sum/step.py", "Inner/Inner.py"],
)
def test_a_folder_runs_again_only_when_something_it_read_has_changed(write, tmp_path, edited):
    prelude = (
        "from .step import STEP; extra = mobula.load_file('Sum/extra.cpp'); mobula.op.load('Inner')"
    )
    value = "100 + STEP + extra.f() + mobula.func.g() + mobula.op.Inner(x)"
    write("Sum/Sum.py", operator_text("Total", value, prelude))
    write("Sum/Sum.cpp", '#include "b.h"\n' + kernel_text("g", "100 + B"))
    write("Sum/b.h", "#define B 100")
    write("Sum/extra.cpp", kernel_text("f", 100))
    write("Sum/step.py", "STEP = 100")
    write("Inner/Inner.py", operator_text("Inner", 100))
    first = mobula.op.load("./Sum")
    assert mobula.op.Total(X) == 600
    assert mobula.op.load("./Sum") is first
    path = tmp_path / edited
    path.write_text(path.read_text().replace("100", "101"))
    mobula.op.load("./Sum")
    assert mobula.op.Total(X) == 601


def test_what_an_edit_removes_is_no_longer_published(write):
    write("K/K.cpp", kernel_text("old_name", 1))
    mobula.op.load("K")
    write("K/K.cpp", kernel_text("new_name", 1))
    mobula.op.load("K")
    assert (hasattr(mobula.func, "old_name"), hasattr(mobula.func, "new_name")) == (False, True)


def test_a_later_namesake_replaces_the_earlier_with_a_warning(write):
    for folder, value in (("A", 1), ("B", 2)):
        write(f"{folder}/{folder}.cpp", kernel_text("sum", value))
        write(f"{folder}/{folder}.py", operator_text("Shift", value))
    first = mobula.op.load("A")
    for folder, value in (("B", 2), ("A", 1)):
        with pytest.warns(mobula.MobulaWarning, match="replaces the one from") as caught:
            mobula.op.load(folder)
        assert caught[0].filename == __file__
        assert (len(caught), mobula.func.sum(), mobula.op.Shift(X)) == (2, value, value)
        assert first.func.sum() == 1


@pytest.mark.filterwarnings("ignore:.*replaces the one from")
@pytest.mark.parametrize("name", ["ROIAlign", "Softmax", "Sum", "FocalLoss", "Conv2D"])
def test_the_working_directory_beats_a_built_in(write, monkeypatch, name):
    built_in = getattr(mobula.op.load(name).op, name)
    write(f"{name}/{name}.py", operator_text(name, 9))
    mobula.op.load(name)
    assert getattr(mobula.op, name)(X) == 9
    monkeypatch.chdir(name)
    mobula.op.load(name)
    assert getattr(mobula.op, name) is built_in


def folder_that_calls(write, folder, value, call, prelude=""):
    write(f"{folder}/{folder}.cpp", kernel_text("step", value))
    write(f"{folder}/{folder}.py", operator_text(folder, call, prelude))


@pytest.mark.filterwarnings("ignore:.*replaces the one from")
class TestNamesakes:
    @pytest.mark.parametrize(
        ("call", "prelude"),
        [
            ("mobula.func.step()", ""),
            ("getattr(mobula.function, 'step')()", ""),
            ("func.step()", "from mobula import func"),
            ("helper()", "from .helpers import helper"),
            ("helper()", "import sys; sys.path.append('.'); from shared_helpers import helper"),
        ],
    )
    def test_each_folder_keeps_its_own_kernels(self, write, monkeypatch, call, prelude):
        monkeypatch.setattr(sys, "path", [*sys.path])
        for name in ("First/helpers", "shared_helpers"):
            write(f"{name}.py", "import mobula\ndef helper(): return mobula.func.step()")
        folder_that_calls(write, "First", 1, call, prelude)
        folder_that_calls(write, "Second", 2, "mobula.func.step()")
        for folder, latest in (("First", 1), ("Second", 2), ("First", 1)):
            mobula.op.load(folder)
            assert (mobula.op.First(X), mobula.func.step()) == (1, latest)
        assert mobula.op.Second(X) == 2
        assert "step" in dir(mobula.func)

    def test_it_keeps_its_operators_and_those_of_the_folders_that_it_loaded(self, write):
        for folder, value in (("Shared", 1), ("Rival", 50)):
            write(f"{folder}/{folder}.cpp", kernel_text("step", value))
            write(f"{folder}/{folder}.py", operator_text("Helper", 10 * value))
        call = "mobula.func.step() + mobula.op.Helper(x)"
        write("User/User.py", operator_text("User", call, "mobula.op.load('Shared')"))
        for folder in ("User", "Rival"):
            mobula.op.load(folder)
            assert mobula.op.User(X) == 11
        write("Shared/Shared.cpp", kernel_text("step", 2))
        for folder in ("Shared", "Rival"):
            mobula.op.load(folder)
            assert mobula.op.User(X) == 12

    def test_a_kernel_that_cannot_be_read_is_not_replaced_by_anothers(self, write):
        folder_that_calls(write, "First", 1, "mobula.func.step()")
        write("First/First.cpp", '#include "step.h"')
        write("First/step.h", "MOBULA_FUNC int step(std::vector<int> v) { return 1; }")
        folder_that_calls(write, "Second", 2, "mobula.func.step()")
        mobula.op.load("First"), mobula.op.load("Second")
        with pytest.raises(mobula.CompileError, match=r"step\.h:1"):
            mobula.op.First(X)

    def test_opening_a_pickle_replaces_no_kernel(self, write, python):
        folder_that_calls(write, "First", 1, "mobula.func.step()")
        folder_that_calls(write, "Second", 2, "mobula.func.step()")
        write("first.pickle", pickle.dumps(mobula.op.load("First").op.First))
        code = """
            import pickle, mobula, numpy as np
            mobula.op.load("Second")
            print(pickle.load(open("first.pickle", "rb"))(np.zeros(1)), mobula.func.step())
        """
        assert python(code) == "[1.] 2"

    @pytest.mark.needs("torch")
    def test_an_operator_with_a_namesake_still_compiles(self, write):
        import torch

        for folder, value in (("First", 1), ("Second", 2)):
            write(f"{folder}/{folder}.py", operator_text("Shift", value))
            mobula.op.load(folder)
        compiled = torch.compile(lambda x: mobula.op.Shift(x), backend="eager", fullgraph=True)
        assert compiled(torch.zeros(1)) == 2


def test_a_new_built_in_never_takes_over_a_users_folder(write, tmp_path, monkeypatch):
    monkeypatch.setattr("mobula_ops._loading.folders.LIBRARY_DIR", str(tmp_path / "library"))
    for name in ("Novel", "Other"):
        write(f"library/{name}/{name}.py", operator_text(name, 1))
    write("Novel/Novel.py", operator_text("Novel", 2))
    mobula.op.load("Novel")
    assert (mobula.op.Novel(X), mobula.op.Other(X)) == (2, 1)


def test_a_folder_that_failed_loads_once_it_is_mended(write):
    write("Shift/Shift.py", "import mobula; mobula.op.load('Shift')")
    with pytest.raises(ValueError, match="loads itself"):
        mobula.op.load("Shift")
    write("Shift/Shift.py", operator_text("Shift", 1))
    assert mobula.op.load("Shift").op.Shift(X) == 1


def test_load_source_publishes_nothing():
    mobula.load_source(kernel_text("private_kernel_name", 1))
    assert not hasattr(mobula.func, "private_kernel_name")


def test_mobula_and_its_submodules_are_those_of_mobula_ops(python):
    code = """
        import mobula.glue.backend, mobula.operator, mobula.op_library
        from mobula.const import req
        from mobula.testing import gradcheck
        import mobula_ops, sys
        names = [name for name in sys.modules if name.partition(".")[0] == "mobula"]
        same = [sys.modules[n] is sys.modules[n.replace("mobula", "mobula_ops")] for n in names]
        print(len(same) > 5, all(same), mobula is mobula_ops, mobula.glue.__spec__.name)
    """
    assert python(code) == "True True True mobula_ops.glue"
