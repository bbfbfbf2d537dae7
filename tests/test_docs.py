"""Runs the manual's examples, and the demo."""

import re

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
# A block whose first line is a comment with a path is a file.
FILE = re.compile(r"(?://|#) (\S+\.(?:cpp|cu|h|py))\n")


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


# For each feature in docs/features.md, the start of a test's name for each "Yes".
EVERYWHERE = "operators::kernels_fill_the_outputs"
TRANSFORMS = "jax_native::each_transform_agrees"
IN_PLACE = "in_place::the_callers_arrays_change"
SEEDED = "random_operators::without_a_seed_each_call"
EVIDENCE = {
    "Gradients": [EVERYWHERE] * 4,
    "Forward mode": ["derived_uses::forward_mode_and_second", TRANSFORMS],
    "Compiled graphs": ["torch_graphs::one_whole", TRANSFORMS, "mxnet_graphs::a_hybridized_block"],
    "Saved graphs": [
        "torch_graphs::saved_programs_open",
        "export_hosts::a_stored_model_runs",
        "mxnet_graphs::exported_models_open",
    ],
    "ONNX": ["torch_native::onnx_takes"],
    "`vmap`": ["torch_native::a_batch_agrees", TRANSFORMS],
    "Checkpointing": ["torch::checkpointing_gives", TRANSFORMS],
    "Sharded arrays": ["torch_native::distributed_tensors", "jax_native::results_follow"],
    "Writing in place": [IN_PLACE, IN_PLACE, "in_place::jax_gets_new_arrays", IN_PLACE],
    "An output whose size": ["operators::an_outputs_size_may_depend"] * 4,
    "Random operators": [SEEDED, SEEDED, "random_operators::jax_takes_keys", SEEDED],
    "Autocast": ["torch_transforms::autocast_gives"],
    "Keeping channels-last": ["torch_native::keep_layout"],
    "Subclasses": ["torch_native::a_subclass_survives"],
    "The operator's name": ["torch_native::the_profiler"],
    "A deterministic mode": ["torch_native::deterministic_mode_gives"],
}


# Prints each test that CI runs on a CPU, with the frameworks that it asks for.
COLLECT = """
    import sys, pytest

    class Printer:
        def pytest_collection_finish(self, session):
            for item in session.items:
                needs = [name for mark in item.iter_markers("needs") for name in mark.args]
                given = getattr(item, "callspec", None) and item.callspec.params.get("framework")
                needs += ["torch"] if item.get_closest_marker("torch") else []
                needs += ["mxnet"] if "mx" in vars(item.module) else []
                names = [given.name] if given else needs
                print(f"{item.path.stem}::{item.originalname}", *names or ["numpy"])

    options = ["--collect-only", "-qqqq", "-m", "not slow and not gpu"]
    sys.exit(pytest.main([*options, *sys.argv[1:]], [Printer()]))
"""


@pytest.mark.needs("torch", "jax", "mxnet")
def test_ci_tests_every_yes_in_the_table_of_features_on_its_own_framework(python):
    modules = {test.split("::")[0] for tests in EVIDENCE.values() for test in tests}
    printed = python(COLLECT, *(ROOT / f"tests/test_{name}.py" for name in modules))
    collected = [line.replace("test_", "").split() for line in printed.splitlines() if "::" in line]
    rows = [row for row in (ROOT / "docs/features.md").read_text().splitlines() if "| Yes" in row]
    for row, (feature, tests) in zip(rows, EVIDENCE.items(), strict=True):
        title, *cells = (cell.strip() for cell in row.strip("|").split("|"))
        assert title.startswith(feature)
        columns = zip(("numpy", "torch", "jax", "mxnet"), cells, strict=True)
        for name, test in zip((name for name, x in columns if x == "Yes"), tests, strict=True):
            assert any(x[0].startswith(test) and name in x[1:] for x in collected), (feature, name)


@pytest.mark.needs("torch", "mxnet")
def test_the_demo_agrees_across_frameworks_and_its_loss_falls(python):
    printed = python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r}, None, '__main__')"
    )
    results = re.findall(r"(?:NumPy|PyTorch|MXNet) +(y = .*)", printed)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert (len(results), len(set(results))) == (3, 1)
    assert losses[-1] < losses[0] / 10
