"""`scripts/run.py gpu`, with stages that need no GPU."""

import importlib
import sys

import pytest
from conftest import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("gpu")


def test_it_goes_on_after_a_failure_and_keeps_what_a_slow_stage_has_written(
    gpu, tmp_path, monkeypatch
):
    monkeypatch.setattr(gpu, "GRACE_SECONDS", 1)
    programs = {"bad": "exit(1)", "slow": "import time; print(1); time.sleep(99)", "good": "pass"}
    stages = [gpu.Stage(name, 1, [sys.executable, "-c", code]) for name, code in programs.items()]
    assert not gpu.run_all([gpu.Stage("absent", 1, ["absent-tool"]), *stages], 8, tmp_path)
    assert [
        line.split(" (")[0] for line in (tmp_path / "summary.txt").read_text().splitlines()
    ] == [
        "absent: not run, since absent-tool is missing",
        "bad: failed",
        "slow: ran out of time",
        "good: passed",
    ]
    assert (tmp_path / "slow.txt").read_text().startswith("1\n")


def test_it_does_not_start_without_libclang(gpu, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "clang", None)
    with pytest.raises(SystemExit, match=r"pip install .*libclang"):
        gpu.main(["--results", str(tmp_path)])


def test_it_names_a_missing_package_before_it_starts(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "NEEDED", {"numpy": "numpy", "absent_module": "absent-package"})
    with pytest.raises(SystemExit, match=r"pip install absent-package\n"):
        gpu.main(["--results", str(tmp_path / "results")])
    assert not (tmp_path / "results").exists()
