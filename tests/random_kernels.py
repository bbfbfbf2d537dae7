"""Writes random kernels for derived_cases.py, from all the constructs that must be understood.

`python tests/random_kernels.py FIRST COUNT` checks the gradients of that many seeds, and prints
each that fails. A tenth of them also get forward mode and second derivatives checked, with torch.
With `forward` before FIRST, it checks the printed forward kernels. With `gpu`, it compares the
emulator's values and gradients with a CPU's.
"""

import contextlib
import itertools
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from derivations import readings, short_segments
from derived_cases import mismatches, operator_for, samples
from emulation import emulating

import mobula
from mobula_ops._compiler.request import Opaque

HELPERS = """
#include <algorithm>
#define MIX(a, b) (0.25 * (a) + 0.75 * (b))
template <typename T>
struct Pair {
  T u, v = 0.5;
  MOBULA_DEVICE Pair operator*(const Pair& o) const {
    return {u * o.u - v * o.v, math::sin(u * o.v)};
  }
  MOBULA_DEVICE Pair& operator+=(T k) { u += k, v = math::tanh(v - k); return *this; }
  MOBULA_DEVICE T& at(int k) { return k % 2 ? u : v; }
};
template <typename T>
MOBULA_DEVICE void split(T value, T* low, T& high) { *low = math::sin(value), high = *low * high; }
template <typename T>
MOBULA_DEVICE T search(const T* row, int count, T limit) {
  for (int j = 0; j < count; ++j) if (row[j] > limit) return row[j] * limit;
  return -limit;
}
---
"""
# Each keeps its result near the size of its operands, so that long chains stay well conditioned.
FORMULAS = (
    *("({} + {})", "({} - {})", "({} * {})", "MIX({}, {})", "({} / (2 + math::sin({})))"),
    *("math::tanh({})", "math::sigmoid({})", "math::cos({})", "math::erf({})", "std::atan({})"),
    *("math::exp(math::sin({}))", "math::log(2 + math::cos({}))", "math::sqrt(1 + math::abs({}))"),
    *("math::max({}, {})", "std::min(T({}), T({}))", "std::hypot({}, {} + 3)", "(-{})", "A({})"),
    *("math::pow(1.5 + math::sin({}), math::tanh({}))", "std::clamp(T({}), T(-0.5), T(0.6))"),
)


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0
        self.depth = 3  # How deeply statements are nested.
        # What is in scope: the variables, and the integers, which are never negative.
        self.variables, self.integers = [], []
        self.pick = self.random.choice

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def integer(self, limit):
        from_floats = [
            f"int(x(i, {self.pick('012')}) > 0.1)",
            "int(2.3 * (1 + math::sin(w[1] * shared)))",
        ]
        a, b = (self.pick([*self.integers, "index[i]", "1", "2"]) for _ in range(2))
        a = self.pick(from_floats) if self.random.random() < 0.2 else a
        return f"int({self.pick([a, f'({a} + {b})', f'({a} * 3 + {b})'])} % {limit})"

    def element(self):
        j = self.integer("c")
        own = [f"x(i, {j})", f"x.data()[i * c + {j}]", f"w[{j}]", f"(bias ? bias[{j}] : T(1))"]
        return self.pick([*own, f"x(index[i], {j})", f"x({self.integer('n')}, {j})"])

    def place(self):
        """Something that can be both read and written."""
        choices = [
            *self.variables,
            f"v[{self.integer(3)}]",
            f"s.at({self.integer(2)})",
            "s.u",
            "*q",
        ]
        return self.pick(choices + [f"y(i, {self.integer('c')})"] * self.reads_back)

    def expression(self, depth=2):
        kind = self.random.random()
        if depth == 0 or kind < 0.2:
            return self.pick([self.element, self.place, self.place, lambda: "*p"])()
        inner = [self.expression(depth - 1) for _ in range(2)]
        if kind < 0.3:
            return f"({self.condition()} ? T({inner[0]}) : T({inner[1]}))"
        if kind < 0.36:
            return self.pick([f"search(w, {self.integer('c')}, T({inner[0]}))", f"f({inner[0]})"])
        return self.pick(FORMULAS).format(*inner).replace("--", "- -")

    def condition(self):
        tests = [
            f"{self.expression(0)} > {self.pick([-0.31, 0.07, 0.43])}",
            f"{self.integer(3)} == 1",
        ]
        return self.pick([*tests, "({} && {})".format(*tests), "({} || !({}))".format(*tests)])

    def block(self, depth, jumps):
        variables, count = [*self.variables], self.random.randint(1, 3)
        text = " ".join(self.statement(depth, jumps) for _ in range(count))
        self.variables = variables
        return f"{{ {text} }}\n"

    def statement(self, depth, jumps):
        if depth and self.random.random() < 0.5:
            return self.pick([self.loop, self.loop, self.branch, self.switch])(depth - 1, jumps)
        value, place, j = self.expression(), self.place(), self.integer("c")
        if self.random.random() < 0.15:
            self.variables.append(self.name("t"))
            return f"T {self.variables[-1]} = {value};"
        return self.pick(
            [
                *[f"{place} = math::tanh({value});", f"{place} += 0.3 * math::sin({value});"] * 2,
                *[f"y(i, {j}) {self.pick(['=', '+=', '-='])} {value};"] * 3,
                f"{place} *= math::cos({value});",
                f"std::swap({place}, {self.place()});",
                f"split(T({value}), &{place}, {self.place()});",
                self.pick([f"s = s * Pair<T>{{math::sin({value})}};", f"s += math::sin({value});"]),
                self.pick([f"q = &{self.pick(['a', 'b', 's.v', 'v[1]'])};", f"p = &x(i, {j});"]),
                f"p = p == w + c - 1 || {self.condition()} ? w : w + {j};",
                f"bump({value}); CHECK_LT({j}, c);",
                f"{{ int m = {self.integer(5)}; if (m > 2) m = 2; {place} *= math::cos(v[m]); }}",
                f"if ({self.condition()}) {self.pick(jumps)};" if jumps else ";",
                ";" if self.reads_back else f"atomic_add({value}, &y(i, {j}));",
            ]
        )

    def branch(self, depth, jumps):
        otherwise = self.pick(["", f"else {self.block(depth, jumps)}"])
        return f"if ({self.condition()}) {self.block(depth, jumps)} {otherwise}"

    def switch(self, depth, jumps):
        labels = self.random.sample(["case 0:", "case 1:", "case 2: case 3:", "default:"], 3)
        parts = (
            f"{x} {self.block(depth, [*jumps, 'break'])} {self.pick(['break;', ''])}"
            for x in labels
        )
        return f"switch ({self.integer(5)}) {{ {' '.join(parts)} }}"

    def loop(self, depth, jumps):
        k, stop = self.name("k"), self.pick(["c", "3", self.integer(4), "index[i]"])
        test = self.condition()
        self.integers.append(k)
        body = self.block(depth, [*jumps, "break", "continue"])
        self.integers.pop()
        return self.pick(
            [
                f"for (int {k} = 0; {k} < {stop}; ++{k}) {body}",
                f"for (int64_t {k} = 1; {k} <= {stop}; {k} += 2) {body}",
                f"for (int {k} = {stop} - 1; {k} >= 0; {k}--) {body}",
                f"{{ int {k} = 0; while ({k}++ < {stop} && ({test})) {body} }}",
                f"{{ int {k} = 0; do {body} while (++{k} < {stop}); }}",
            ]
        )

    def group_calls(self):
        def term():
            self.integers.append("j")
            value = self.expression(1)
            self.integers.pop()
            return f"[&](int j) {{ return A({value}); }}"

        product = "[](A& t, const A& e) { t *= math::cos(e); }"
        calls = [
            f"a = math::tanh(g.{self.pick(['sum', 'max', 'min'])}(c, {term()}));",
            f"b = g.reduce({self.integer('c')}, {term()}, add_func<A>, a) / 4;",
            f"b = g.once([&] {{ return {self.expression()}; }});",
            f"g.each(c, [&](int j) {{ y(i, j) += w[j] * {self.expression(1)}; }});",
            f"g.scan(c, {term()}, {product}, b, [&](int j, A t) {{ y(i, j) += t; }});",
        ]
        return " ".join(self.random.sample(calls, 3))

    def phase(self):
        has_groups = self.random.random() < 0.25
        self.variables, self.integers = ["a", "b"], ["i"]
        # Inside a group, only its calls may write to an array.
        self.reads_back = not has_groups and self.random.random() < 0.4
        start = f"""
            T a = {self.element()}, b = shared, v[3] = {{{self.element()}, a}}, *q = &a;
            const T* p = w;
            Pair<T> s{{{self.element()}}};
            const auto f = [=](auto t) {{ return math::sin(t * b); }};
            const auto bump = [&](T t) {{ a = math::tanh(a + t); }};
            """
        if has_groups:
            return f"parfor_group(n, [&](int64_t i, Group g) {{ {start} {self.group_calls()} }});"
        count = self.random.randint(2, 4)
        body = " ".join(self.statement(self.depth, ["return"]) for _ in range(count))
        end = "y(i, 0) += a * b + v[0] * v[2] - v[1] + s.u * s.v;"
        return f"parfor(n, [&](int64_t i) {{ {start} {body} {end} }});"

    def kernel(self):
        phases = [self.phase()]
        if self.random.random() < 0.25:
            row = self.pick(["(i + 1) % n", "index[i]"])
            mixing = self.pick(
                [f"y(i, 1) *= math::cos(y({row}, 0));", f"atomic_add(x(i, 1), &y({row}, 0));"]
            )
            phases += [f"parfor(n, [&](int i) {{ {mixing} }});", self.phase()]
        return f"{HELPERS}const T shared = w[0] * w[1];\n" + "\n__syncthreads();\n".join(phases)


class GradientWriter(Writer):
    """Adds what has a reversal of its own: searches, sums, sorts, and arrays of any length."""

    def __init__(self, seed):
        super().__init__(seed)
        # Small kernels take more of the compiler's short cuts, and are quicker to build.
        self.depth = (3, 1, 2, 1, 0, 1, 2)[seed % 7]

    def statement(self, depth, jumps):
        if self.random.random() < 0.85:
            return super().statement(depth, jumps)
        place, k, first = self.place(), self.name("k"), self.expression(0)
        each = f"for (int {k} = 0; {k} < {self.pick(['c', self.integer('c')])}; ++{k})"
        self.integers.append(k)
        term = f"T e = {self.expression(1)} + x(i, {k});"
        self.integers.pop()
        steps = [
            "if (e > best) best = e, at = {k};",
            "if (e <= best) best = e, other = w[{k}] * e;",
            "best = math::max(best, e);",
            "best = std::min(e, best), other += e;",
            "if (e > best) other = best, best = e; else if (e > other) other = e;",
            "best += e * e;",
            "row[{k}] = math::sin(e * row[at]), at = {k}, best += row[c - 1 - {k}];",
            "v[{k} % 3] = math::sin(e); std::sort(v, v + 3);",
        ]
        step = self.pick(steps).format(k=k)
        row = "T row[c]; for (int j = 0; j < c; ++j) row[j] = 0.1;" * ("row" in step)
        return (
            f"{{ T best = {first}, other = 0.2; int at = 0; {row}"
            f"{each} {{ {term} {step} }} {place} = math::sin(best * w[at] + other); }}"
        )


class ForwardWriter(Writer):
    """Adds what has no gradient: messages, integers that wrap round, and atomic_add's result."""

    def statement(self, depth, jumps):
        if self.random.random() < 0.8:
            return super().statement(depth, jumps)
        kind = self.pick(["int8_t", "uint8_t", "int16_t", "unsigned", "uint64_t", "int64_t"])
        j, place, value = self.integer("c"), self.place(), self.expression(1)
        step = self.pick(["*= 77", "-= 130", "^= -3", "/= 3", "%= 7", ">>= 1", "+= 250"])
        return self.pick(
            [
                f"{{ {kind} m = {j} * 41 - 60; m {step}; {place} += T(m % 13) / 16; }}",
                f"{{ {kind} m = {j} - 2; if (m < {j}) m {step}; {place} *= T(~m & 3) / 3; }}",
                f"{place} = float({value}) + T(half({self.expression(1)}));",
                f"{{ const T old = atomic_add({value}, &y(i, {j})); {place} = math::sin(old); }}",
                f"CHECK({value} < 2.5) << \"row \" << i << ' ' << {j};",
                f"CHECK_LT({j} + i, 7) << float({place} > 0.21);",
                f"{{ const T nan = std::sqrt({value}); {place} += nan == nan ? 0.25 : -0.5; }}",
                f"if (p == &y(i, {j}) || p == x.data()) {place} *= -1;",
            ]
        )


FORWARD = """
#line 1
static MOBULA_KERNEL seed{seed}_kernel(int64_t n, int64_t c, View<const double, 2> x,
    const double* w, const int* index, View<double, 2> y, const double* bias = nullptr) {{
  using T = double;
  using A = double;
  {body}
}}
"""


def outcome(kernel, seed, threads, is_in_place):
    """The kernel's result, or else its error."""
    x, w, index, bias = samples(seed, n=4, c=5)
    y = x if is_in_place else np.zeros_like(x)
    try:
        with mobula.config.TempConfig(HOST_NUM_THREADS=threads, MIN_PARALLEL_WORK=0):
            kernel(4, 5, x, w, index, y, bias if seed % 3 else None)
    except mobula.KernelError as error:
        return str(error)
    return y


def forward_failures(seeds):
    """What is wrong with each seed's printed kernel. All share two builds.

    The reference is the author's text on one thread. It is built without optimisation.
    """
    sources = (
        FORWARD.format(seed=k, body=ForwardWriter(k).kernel().removeprefix(HELPERS)) for k in seeds
    )
    kernels = mobula.load_source(HELPERS.removesuffix("---\n") + "".join(sources))
    with readings() as read, mobula.config.TempConfig(USING_OPTIMIZATION=True):
        getattr(kernels, f"seed{seeds[0]}").build("cpu")
    pairs = zip(seeds, read, strict=True)
    found = {seed: f"opaque: {x.reason}" for seed, x in pairs if isinstance(x, Opaque)}
    for seed, (threads, is_in_place) in itertools.product(seeds, [(1, 0), (1, 1), (3, 0)]):
        kernel = getattr(kernels, f"seed{seed}")
        with mobula.config.TempConfig(USING_OPTIMIZATION=False, REWRITE_KERNELS=False):
            expected = outcome(kernel, seed, 1, is_in_place)
        with mobula.config.TempConfig(USING_OPTIMIZATION=True):
            given = outcome(kernel, seed, threads, is_in_place)
        if isinstance(expected, str) or isinstance(given, str):
            # With several threads, any of the checks that fail may be the first.
            agree = type(given) is type(expected) and (threads > 1 or given == expected)
        else:
            agree = np.allclose(given, expected, rtol=1e-9, atol=1e-9)
        if not agree:
            found[seed] = f"{threads=}, {is_in_place=}: {given}, and not {expected}"
    return found


def higher_failures(op, inputs):
    """Forward mode against the gradient, and second derivatives against its central differences."""
    import torch

    x, w, *rest = map(torch.tensor, inputs)
    torch.manual_seed(0)
    dy, dx, dw = map(torch.randn_like, (x, x, w))

    def loss(step):
        return (op(x + step * dx, w + step * dw, *rest) * dy).sum()

    zero, slope = x.new_zeros(()), torch.func.grad(loss)
    above, middle, below = (slope(zero + step) for step in (1e-6, 0, -1e-6))
    pairs = {"forward mode": (torch.func.jvp(loss, (zero,), (zero + 1,))[1], middle)}
    if abs(above + below - 2 * middle) < 1e-9 * (1 + abs(middle)):  # There is no kink.
        pairs["second derivative"] = torch.func.grad(slope)(zero), (above - below) / 2e-6
    return [(name, a, b) for name, (a, b) in pairs.items() if not abs(a - b) < 1e-4 * (1 + abs(b))]


def failures(seed, is_higher=False):
    """What is wrong with the derivatives of this seed's kernel."""
    inputs = samples(seed, n=4, c=5)[: 4 if seed % 3 else 3]
    op = operator_for(GradientWriter(seed).kernel())

    def as_written(*arrays):
        with mobula.config.TempConfig(REWRITE_KERNELS=False, USING_OPTIMIZATION=False):
            return op(*arrays)

    with short_segments() if seed % 2 else contextlib.nullcontext():
        # These are long enough for whole vectors, and for several at once.
        large = samples(seed, n=139, c=5 + 14 * (seed % 5 == 0))[: len(inputs)]
        large[2] %= 5  # Some loops run that often, and long ones magnify rounding errors.
        found = [y for x in (inputs, large) for y in mismatches(op, x, reference=as_written)]
        return found + (higher_failures(op, inputs) if is_higher else [])


def depends_on_order(text):
    """Whether a group has an operator of ours. Those are not associative, as a warp needs."""
    return "[](A& t" in text


def emulated_failures(seed):
    """Where a GPU's value or gradients differ from a CPU's."""
    op, found = operator_for(text := GradientWriter(seed).kernel()), []
    for n, c in ((4, 5), (139, 19), (600, 5)):
        inputs = samples(seed, n=n, c=c)[: 4 if seed % 3 else 3]
        inputs[2] %= min(n, 5)
        expected, on_cpu = mobula.vjp(op, *inputs)
        with emulating() as cupy:
            y, pullback = mobula.vjp(op, *map(cupy.asarray, inputs))
            pairs = zip([y, *pullback(1)[:2]], [expected, *on_cpu(1)[:2]], strict=True)
        found += [(n, c, k) for k, (a, b) in enumerate(pairs) if not np.allclose(a.get(), b)]
    return [x for x in found if x[2] or not depends_on_order(text)]


def report(seed):
    try:
        with mobula.config.TempConfig(USING_OPTIMIZATION=True, MIN_PARALLEL_WORK=0):
            if "gpu" in sys.argv:
                return emulated_failures(seed)
            return failures(seed, is_higher=seed % 20 < 2)[:2]
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:600]}"


def check_forward(seeds, size=50):
    batches = [seeds[k : k + size] for k in range(0, len(seeds), size)]
    with ProcessPoolExecutor() as pool:
        for batch, found in zip(batches, pool.map(forward_failures, batches), strict=True):
            for seed, problem in [*found.items(), (batch[-1], "reached")]:
                print(seed, problem, flush=True)


def check_gradients(seeds):
    with ProcessPoolExecutor() as pool:
        for seed, problem in zip(seeds, pool.map(report, seeds), strict=True):
            if problem or seed % 50 == 49:
                print(seed, problem or "reached", flush=True)


if __name__ == "__main__":
    os.environ["MOBULA_VERIFY_IR"] = "1"
    first, count = map(int, sys.argv[-2:])
    check = check_forward if sys.argv[1] == "forward" else check_gradients
    check(range(first, first + count))
