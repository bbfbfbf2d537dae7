"""The package as users install it."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT

USE = """
    import numpy as np, mobula
    root = mobula.load_source("MOBULA_FUNC float f(float x) { return math::sqrt(x); }").f
    rois = np.float64([[0, 0, 0, 2, 2]])
    pooled = mobula.op.ROIAlign(np.full((1, 1, 4, 4), 3.0), rois, 1, 1.0, 2)
    print(root(4), pooled.item(), mobula.op_library.__file__)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(command, *arguments):
    run(sys.executable, "-m", "pip", command, "--no-deps", "--no-cache-dir", *arguments)


@pytest.fixture
def checkout(tmp_path):
    """A copy, because a build leaves files beside its sources."""
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "checkout", symlinks=True, ignore=litter)


def test_the_wheel_holds_two_packages_and_runs_outside_the_checkout(checkout, tmp_path, python):
    pip("wheel", "--wheel-dir", tmp_path, checkout)
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"mobula", "mobula_ops"}
    shutil.rmtree(checkout)
    pip("install", "--target", tmp_path / "site", wheel)
    assert python(USE, env={"PYTHONPATH": tmp_path / "site"}).startswith(
        f"2.0 3.0 {tmp_path}/site/"
    )


@pytest.mark.needs("git")
def test_a_git_url_installs(checkout, tmp_path, python):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), ("commit", "-m", "A copy")):
        run("git", *identity, *command, cwd=checkout)
    pip("install", "--target", tmp_path / "site", f"git+{checkout.as_uri()}")
    assert python(USE, env={"PYTHONPATH": tmp_path / "site"}).startswith(
        f"2.0 3.0 {tmp_path}/site/"
    )
