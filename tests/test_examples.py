"""Each script in examples/ runs, and shows what it is meant to."""

import re

import numpy as np
import pytest
from conftest import ROOT


@pytest.fixture
def example(python):
    def run(name, *arguments):
        path = ROOT / "examples" / name
        start = f"import runpy, sys; sys.path.insert(0, {str(path.parent)!r})\n"
        return python(f"{start}runpy.run_path({str(path)!r}, None, '__main__')", *arguments)

    return run


@pytest.mark.needs("torch")
def test_the_formula_learns_its_slopes(example):
    # The second derivative of x sigmoid(b x) at 0 is b / 2.
    assert example("formula.py") == "beta: [0.5, 1.5, 3.0]\ncurvature at 0: 1.0"


def test_the_check_passes_one_operator_and_finds_the_others_slip(example):
    table, failure = example("checking.py").split("Slipped fails its check")
    assert "reference" in table
    assert "(3, 4)" in failure


@pytest.mark.needs("torch")
def test_the_fused_optimiser_ends_where_torchs_does(example):
    ours, theirs = map(float, re.findall(r"0\.\d+", example("optimiser.py")))
    assert ours == theirs < 0.01


@pytest.mark.needs("torch")
def test_the_painting_comes_close_to_its_model(example, tmp_path):
    from PIL import Image

    example("paint.py", tmp_path / "out.png")
    start, *_, end, model = np.split(np.asarray(Image.open(tmp_path / "out.png"), float), 5, axis=1)
    assert np.abs(end - model).mean() < np.abs(start - model).mean() / 8


def test_debug_mode_finds_three_bugs(example):
    lines = example("debugging.py").splitlines()
    for line, words in zip(lines, ("'y'", "unwritten", "race"), strict=True):
        assert words in line


def test_the_rectified_figure_is_a_circle_again(example, tmp_path):
    from PIL import Image

    example("rectify.py", tmp_path / "out.png")
    crop = np.asarray(Image.open(tmp_path / "out.png"), int)[:, -400:]
    is_red = crop[..., 0] > crop[..., 2] + 100
    radii = np.hypot(*(np.indices(is_red.shape) - 199.5))
    assert radii[is_red].max() == pytest.approx(77 * 400 / 220, abs=4)
    assert is_red[radii < 135].mean() > 0.9
