"""Runs the manual's examples, and the demo."""

import re

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
# A block whose first line is a comment with a path is a file.
FILE = re.compile(r"(?://|#) (\S+\.(?:cpp|h|py))\n")


def with_needs(page):
    named = [name for name in ("torch", "mxnet", "jax", "autograd") if name in page.read_text()]
    return pytest.param(page, id=page.name, marks=pytest.mark.needs(*named))


@pytest.mark.parametrize("page", [with_needs(p) for p in PAGES if "```python" in p.read_text()])
def test_a_pages_code_runs_and_prints_what_it_shows(page, write, python):
    script, shown = "", ""
    for language, code in BLOCK.findall(page.read_text()):
        if name := FILE.match(code):
            write(name[1], code)
        elif language == "python":
            script += code
        elif language == "output":
            shown += code
    assert shown
    assert python(script) == shown.strip()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\(([^)#]+)[^)]*\)", re.sub("`.*?`", "", BLOCK.sub("", page.read_text()))
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.needs("torch", "mxnet")
def test_the_demo_agrees_across_frameworks_and_its_loss_falls(python):
    printed = python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r}, None, '__main__')"
    )
    results = re.findall(r"(?:NumPy|PyTorch|MXNet) +(y = .*)", printed)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert (len(results), len(set(results))) == (3, 1)
    assert losses[-1] < losses[0] / 10
