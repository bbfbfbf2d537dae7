"""What is known about a kernel: found from the words of its source, or stated by the compiler."""

import json

import numpy as np
import pytest
from derivations import derived
from derived_cases import CASES, operator_for
from hypothesis import given, settings
from hypothesis import strategies as st

import mobula
from mobula_ops._source.facts import Facts, VariableUse, read_facts
from mobula_ops._source.scanning import facts_of
from mobula_ops._source.source import Source

HELPERS = """
#define MEET() __syncthreads()
#define APPLY(f, x) f(x)
void meet() { MEET(); }
int counted(int* p) { return atomic_add(1, p); }
struct Fence { void pass() const; };
void Fence::pass() const { meet(); }
"""
# Each of these means something to the scan, when it is not the author's own name.
WORDS = [
    *("barrier", "Reduce", "parfor", "parfor_group", "get_parfor_range", "get_num_threads"),
    *("get_thread_num", "atomic_add", "atomicAdd", "fetch_add", "atomic", "critical", "mutex"),
    *("omp", "omp_get_num_threads", "vector", "rand", "this_thread", "gettid", "stop_gradient"),
    *("Team", "Sums", "Summed", "for_each_element", "meet", "counted", "Fence"),
]
DECLARATIONS = [
    *(
        f"void f(int n, {parameter}) {{ y[0] = @ * n; g(@); }}"
        for parameter in (
            *("T @", "const T* @", "T* const __restrict__ @ = nullptr", "View<const T, 2> @"),
            *("const std::array<T, 2>& @, int m", "T&& @", "T @[3]", "Rest... @"),
        )
    ),
    "template <typename @> void f(@ x) { @ y = x; }",
    "template <int @> void f() { y[@] = 0; }",
    "#define TWICE(@) (2 * @)\nvoid f() { y[0] = TWICE(1); }",
    "struct S { T @; T get(T* y) { return @ * *y; } }; void f() { S s; y[0] = s.@; }",
    "T helper(const T* @) { return *@; } void f() { helper(x); }",
    *(
        f"void f() {{ g(); {body} }}"
        for body in (
            *("T @ = 1; g(@);", "const T @(1); g(@);", "T @{1}; g(@);", "T* @; g(@);"),
            *("T a = g(1, 2), @ = 2; g(@);", "T a, @, b; g(@);", "T a{1}, *@[2]; g(@);"),
            *("acc_t<T> @[2] = {}; g(@);", "decltype(x) @ = x; g(@);", "View<T, 1> @(x); @(0);"),
            *("auto [a, @] = p; g(@);", "const auto& [@, b] = p; g(@);"),
            *("if (n) { g(); } const T& @ = x[0]; g(@);", "auto @ = [&] { return 1; }; @();"),
            *("for (int @ = 0; @ < n; ++@) g(@);", "for (T& @ : v) { g(@); }"),
            *("if (T* @ = x) { g(@); } else { g(@); }", "each(n, [&](T* @) { g(@); });"),
            "g([@ = n / 2]() { return @; });",
        )
    ),
]


def facts(text, flags=()):
    return facts_of(Source(HELPERS + text, None, flags, ()), ["f"])


@pytest.mark.parametrize("text", DECLARATIONS)
def test_no_name_of_a_parameter_or_a_variable_changes_a_kernels_facts(text):
    assert [word for word in WORDS if facts(text.replace("@", word)) != Facts()] == []


@pytest.mark.parametrize(
    "body",
    [
        *("__syncthreads();", "Reduce(n, x, y, add_func<T>, 0);", "MEET();", "Fence().pass();"),
        *("\n#pragma omp barrier\n", '_Pragma("omp barrier");', "OMP(barrier);", "SYNC;"),
        *("APPLY(meet, );", "g(a, meet, b);", "g(&meet);", "auto h = meet;", "g<T, meet, 1>();"),
        # These look like declarations.
        *("return a * meet;", "g(a * meet);", "if (a & meet) {}", "T v[] = {a * meet, 1};"),
        *("ok && meet();", "x = a < b || c > meet;", "T a = g<int, meet, 1>();", "else meet();"),
        *(
            "ON_ALL meet();",
            "\n#pragma unroll\nmeet();",
            "void meet(); meet();",
            "g(Box<const Fence>());",
        ),
        "struct Own : public Fence {};",
        # A variable hides the name only in its own scope.
        *("{ int meet = 0; } meet();", "meet(); int meet = 0;", "int meet = 0; ::meet();"),
        *("for (int meet = 0; meet < 2; ++meet) g(meet); meet();", "g([](int meet) {}); meet();"),
        *("if (int meet = g()) {} meet();", "int barrier = 0;\n#pragma omp barrier\n"),
    ],
)
def test_a_barrier_is_found_however_it_is_reached(body):
    flags = "-DSYNC=meet()", "-DOMP(words)=_Pragma(STRING(omp words))"
    assert facts(f"void f() {{ {body} }}", flags).has_barrier


@pytest.mark.parametrize(
    ("body", "fact"),
    [
        ("parfor(n, g);", "divides_work"),
        ("parfor_group(n, g);", "uses_groups"),
        ("counted(p);", "adds_atomically"),
        ("gradient::Sums sums(team, y, n);", "shares_sums"),
        ("__atomic_fetch_add(p, 1, __ATOMIC_RELAXED);", "has_own_atomics"),
        ("\n#pragma omp atomic\ny[0] += 1;", "has_own_atomics"),
        ("std::lock_guard<std::mutex> held(*m);", "synchronises_itself"),
        ("\n#pragma omp critical\ny[0] += 1;", "synchronises_itself"),
        ("y[0] = math::stop_gradient(x[0]);", "stops_gradient"),
    ],
)
def test_a_fact_holds_only_for_the_function_whose_code_shows_it(body, fact):
    others = f'void other() {{ {body} }} void f() {{ /* {body} */ g(R"({body})"); }}'
    assert getattr(facts(f"void f() {{ {body} }}"), fact)
    assert not getattr(facts(others), fact)


def test_any_code_in_a_library_may_have_thread_local_variables():
    assert facts("thread_local int a;\nvoid f() {}").has_thread_locals


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"(){}[]<>;,*&=#\n:f", "meet", "T", "static", "::", "#define"])))
def test_a_source_that_does_not_compile_is_scanned_all_the_same(words):
    """The scan comes before the compiler, whose message the author needs."""
    assert facts(f"void f() {{ counted(p); }}\n{' '.join(words)}").adds_atomically


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        ("groups", {"wanted": ("x",)}, {"overwrites": ("d_x",)}),
        ("a counter that is taken apart", {"wanted": ("w",)}, {"shares_sums": True}),
        (
            "a barrier between writes",
            {"tangents": (("x",),), "is_reverse": False},
            {"has_barrier": True, "adds_atomically": True},
        ),
    ],
)
def test_the_compiler_states_the_facts_of_what_it_generates(case, options, expected):
    # The second answer comes from the cache.
    found = [derived(operator_for(CASES[case]), **options).facts for _ in range(2)]
    estimates = {"work": found[0].work, "most_threads": found[0].most_threads}
    assert found == [Facts(divides_work=True, counts_threads=False, **estimates, **expected)] * 2


def test_no_generated_kernel_is_scanned_for_its_facts(monkeypatch):
    op = mobula.from_kernel(
        """MOBULA_KERNEL f_kernel(int n, const double* x, double* y) {
          parfor(n, [&](int i) { y[i] = x[i] * x[i] * 12; });
        }""",
        "x[n] -> y[n]",
        publish=False,
    )
    formula = mobula.elementwise("template <typename T> T thirteen(T x) { return x * 13; }")
    x = np.ones(1)
    with mobula.config.TempConfig(DEBUG=True):
        op(x)
        for module in ("_source.scanning", "_build.forward"):
            monkeypatch.setattr(f"mobula_ops.{module}.facts_of", None)
        assert [mobula.vjp(f, x)[1](1)[0] for f in (op, formula)] == [24, 13]


def test_stored_facts_come_back_as_they_were_whichever_release_wrote_them():
    facts = Facts(has_barrier=True, overwrites=("d_x",), work=("*", 3, ("shape", "x", 0)))
    facts = facts._replace(variables=(VariableUse("calls", ("f",), changes=True),))
    stored = json.loads(json.dumps(facts.stored()))
    assert read_facts(stored) == read_facts(stored | {"of_a_later_release": 1}) == facts
    assert read_facts(stored).variables[0].changes
    del stored["work"]
    assert read_facts(stored).work is None
