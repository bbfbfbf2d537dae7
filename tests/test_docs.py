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


# For each feature in docs/features.md, the start of a test's name for each "Yes".
EVERYWHERE = "operators::kernels_fill_the_outputs"
TRANSFORMS = "jax_native::each_transform_agrees"
IN_PLACE = "in_place::the_callers_arrays_change"
SEEDED = "random_operators::without_a_seed_each_call"
EVIDENCE = {
    "Gradients": [EVERYWHERE] * 4,
    "Forward mode": ["derived_uses::forward_mode_and_second", TRANSFORMS],
    "Compiled graphs": ["torch_graphs::one_whole", TRANSFORMS, "mxnet_graphs::a_hybridized_block"],
    "Saved graphs": ["torch_graphs::saved_programs_open", "mxnet_graphs::exported_models_open"],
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


def test_every_yes_in_the_table_of_features_has_a_test():
    rows = [row for row in (ROOT / "docs/features.md").read_text().splitlines() if "| Yes" in row]
    for row, (feature, tests) in zip(rows, EVIDENCE.items(), strict=True):
        assert (row.startswith(f"| {feature}"), row.count("Yes")) == (True, len(tests))
        for module, name in (test.split("::") for test in tests):
            assert f"def test_{name}" in (ROOT / f"tests/test_{module}.py").read_text()


@pytest.mark.needs("torch", "mxnet")
@pytest.mark.slow
def test_the_demo_agrees_across_frameworks_and_its_loss_falls(python):
    printed = python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples/demo.py')!r}, None, '__main__')"
    )
    results = re.findall(r"(?:NumPy|PyTorch|MXNet) +(y = .*)", printed)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert (len(results), len(set(results))) == (3, 1)
    assert losses[-1] < losses[0] / 10
