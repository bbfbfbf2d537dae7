"""Pickles and bundles of sources that the loaders now refuse still give the values that they gave.

Never regenerate the fixtures: they stand for what users have stored.
"""

import pickle
import platform
import shutil

import pytest
from conftest import ROOT

import mobula

# total() adds 1, then 10 after a GBK comment, and skips 100 after a comment that ends in a path.
TOTAL = 11


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/Encodings1", tmp_path / "Encodings1")


@pytest.fixture
def stored(folder):
    """The pickle, which is in the text protocol, with its paths pointed at the folder's copy."""
    shutil.rmtree(folder / "prebuilt")
    data = (ROOT / "tests/fixtures/encodings-1.pickle").read_bytes()
    return data.replace(b"/tmp/FOLDER", bytes(folder.parent))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle is x86's")
def test_a_bundle_still_runs_without_a_compiler(folder, python, tmp_path):
    script = """
        import mobula
        wide = mobula.load_file("Encodings1/wide.cpp")
        print(mobula.op.load("Encodings1").func.total(), wide.line())
    """
    bare = {"PATH": "", "CXX": None, "MOBULA_CACHE_DIR": tmp_path / "empty"}
    assert python(script, env=bare) == f"{TOTAL} 2"


def test_pickles_of_a_kernel_a_folder_and_a_text_still_open(stored):
    total, folder, line, from_text = pickle.loads(stored)
    assert (total(), folder.func.total(), line(), from_text()) == (TOTAL, TOTAL, 2, 1)


def test_the_same_file_is_refused_once_it_is_not_what_was_stored(stored, folder):
    path = folder / "Encodings1.cpp"
    path.write_bytes(path.read_bytes() + b"// An edit.\n")
    for load in (lambda: pickle.loads(stored), lambda: mobula.load_file(path)):
        with pytest.raises(mobula.CompileError, match=r"Encodings1\.cpp:2: this comment ends"):
            load()
