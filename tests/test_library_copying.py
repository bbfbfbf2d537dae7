"""A built-in operator that is copied as the manual says belongs to the user alone."""

from conftest import ROOT
from test_docs import BLOCK

USE = """
import sys
import mobula, numpy as np

def warp():
    identity = np.eye(3)[None, :2]
    y = mobula.op.load("MyWarp").op.MyWarp(np.float64([[[[1, 2, 3]]]]), identity, (1, 3))
    print(y.ravel())

copy_operator("WarpAffine", "MyWarp")
warp()
header = Path("MyWarp/common/bilinear.h")
header.write_text(header.read_text().replace("return w.a * v.a", "return 10 + w.a * v.a"))
warp()
print([name for name in sys.modules if ".op_library." in name])
"""


def test_a_copy_follows_edits_to_a_shared_header_and_imports_nothing_from_the_library(python):
    blocks = BLOCK.findall((ROOT / "docs/library.md").read_text())
    (recipe,) = [code for _, code in blocks if "def copy_operator" in code]
    assert python(recipe + USE).splitlines() == ["[1. 2. 3.]", "[11. 12. 13.]", "[]"]
