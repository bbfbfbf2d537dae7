"""Leaving out standard headers saves time, and never changes what a source means."""

import pytest

import mobula


@pytest.mark.parametrize(
    ("head", "expression", "flags"),
    [
        ("", "abs(x)", []),
        ("#include <cmath>\n#define APPLY(f, v) f(v)", "APPLY(abs, x)", []),
        ("#include <cmath>", "OP(x)", ["-DOP=abs"]),
        ("#include <cstdlib>\n#define JOIN(a, b) a##b", "JOIN(ab, s)(x)", []),
        ("#if __BYTE_ORDER == __BIG_ENDIAN\n#define Y x\n#else\n#define Y -x\n#endif", "Y", []),
        ("#ifndef M_SQRT2\n#define M_SQRT2 0\n#endif", "M_SQRT2 > 1 ? -x : x", []),
        ("", "std::vector<float>(1, -x).front()", []),
        ("", 'strtod("0.5", nullptr)', []),
    ],
)
def test_a_source_means_what_it_does_with_every_header(head, expression, flags):
    text = f"{head}\nMOBULA_FUNC float f(float x) {{ return {expression}; }}"
    assert mobula.load_source(text, flags=flags).f(-0.5) == 0.5


def test_a_plain_kernel_reads_no_heavy_header(caplog, tmp_path):
    text = "template <typename T> MOBULA_FUNC T f(T x) { CHECK(x > 0) << x; return math::exp(x); }"
    with mobula.config.TempConfig(CACHE_DIR=tmp_path):
        mobula.load_source(text, flags=["-H"]).f.build("cpu", ["float"], ["double"])
    assert caplog.text.count("mobula/team.h") == 2
    assert not {"iostream", "string", "cmath"} & {
        line.split("/")[-1] for line in caplog.text.split()
    }
