"""A long series of branches is flat, and its gradient costs in proportion to its length."""

import re

import numpy as np
import pytest
from derivations import derived_text

import mobula
from mobula_ops._compiler.building import Builder


def series(item, count, between="\n"):
    return between.join(item.replace("@", str(k)) for k in range(count))


# For a code k below the count, each of these gives k * x * x. For any other it gives 0.
FORMS = {
    "switch": lambda n: f"switch (k) {{ {series('case @: y[i] = x[i] * x[i] * @; break;', n)} }}",
    "else if": lambda n: series("if (k == @) y[i] = x[i] * x[i] * @;", n, "\nelse "),
    "?:": lambda n: f"y[i] = {series('k == @ ? x[i] * x[i] * @ :', n)} 0;",
    "cases that return": lambda n: (
        f"y[i] = [&](double v) {{ switch (k) {{ {series('case @: return v * @;', n)}"
        "default: return 0.0; } }(x[i]) * x[i];"
    ),
    "cases that fall through": lambda n: (
        f"switch (k - k % 16) {{ {series('case @: if (k == @) break; y[i] += x[i] * x[i];', n)} }}"
        f"if (k < {n}) y[i] += (k - k % 16) * x[i] * x[i]; else y[i] = 0;"
    ),
    # What is declared after the first jump must reach all the later branches.
    "early returns": lambda n: (
        "if (k < 0) return; const double& v = x[i]; double w[] = {v, 0};"
        + series("if (k == @) { y[i] = v * w[k > @] * @; return; }", n)
    ),
}


def operator_for(body):
    text = f"""MOBULA_KERNEL pick_kernel(int n, const double* x, const int* code, double* y) {{
      parfor(n, [&](int i) {{ const int k = code[i]; {body} }});
    }}"""
    return mobula.from_kernel(text, "x[n], code[n] -> y[n]", publish=False)


@pytest.mark.parametrize("form", FORMS)
def test_each_branch_of_a_long_series_gets_its_gradient(form):
    count = 256 if form in ("switch", "else if") else 40
    code = np.arange(count + 2, dtype="i4")
    x, factor = np.arange(1.0, count + 3), code * (code < count)
    with mobula.config.TempConfig(USING_OPTIMIZATION=False):
        y, pullback = mobula.vjp(operator_for(FORMS[form](count)), x, code)
        assert y.tolist() == (factor * x * x).tolist()
        assert pullback(1)[0].tolist() == (2 * factor * x).tolist()


@pytest.mark.parametrize("form", FORMS)
def test_a_longer_series_is_no_deeper_and_takes_work_in_proportion(form, monkeypatch, tmp_path):
    emitted, emit = [], Builder.emit
    monkeypatch.setattr(Builder, "emit", lambda *a, **k: emitted.append(0) or emit(*a, **k))
    depths, work = [], []
    for count in (18, 54):
        emitted.clear()
        with mobula.config.TempConfig(CACHE_DIR=tmp_path):
            text = derived_text(operator_for(FORMS[form](count)))
        depths.append(max(map(len, re.findall("(?m)^ *", text))))
        work.append(len(emitted))
    assert depths[0] == depths[1]
    assert 2 * work[0] < work[1] < 3.3 * work[0]
