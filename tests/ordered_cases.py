"""Kernels that would race if their text ran on several threads, each with plain Python for it.

Every case is the body of a kernel with x[n, c], index[n], y[n, c] and z[n, c]. The Python takes the
same arrays, and changes y and z.
"""

from typing import NamedTuple

import numpy as np

PARAMETERS = "int64_t n, int c, View<const T, 2> x, const int* index, View<T, 2> y, T* z"


class Case(NamedTuple):
    text: str
    python: str
    # How many barriers its printed text has, besides those in joins.
    barriers: int = 0
    # A part of the reason why a loop runs in order, if one does.
    in_order: str = ""
    has_joins: bool = False


def rows(body):
    return f"parfor(n, [&](int64_t i) {{ {body} }});"


def cells(body):
    return rows(f"for (int j = 0; j < c; ++j) {{ {body} }}")


def groups(body):
    return f"parfor_group(n, [&](int64_t i, Group g) {{ {body} }});"


def reduction(start, body, end, python):
    return Case(f"{start} {rows(body)} {end}", python, has_joins=True)


def in_order(text, python, reason, barriers=0, has_joins=False):
    return Case(text, python, barriers, reason, has_joins)


def expected(case, x, index, y, z):
    y, z = y.copy(), z.copy()
    exec(
        case.python,
        {"np": np, "n": len(x), "c": x.shape[1], "x": x, "index": index, "y": y, "z": z},
    )
    return y, z


ONCE = {
    "no parfor": Case("for (int i = 0; i < n; ++i) y(i, 0) -= x(i, 0);", "y[:, 0] -= x[:, 0]"),
    "effects beside a parfor": Case(
        f"z[0] = z[0] * 2 + 1; {rows('y(i, 0) += x(i, 0);')} atomic_add(x(0, 0), &z[1]);",
        "z[0, 0] = z[0, 0] * 2 + 1; y[:, 0] += x[:, 0]; z[0, 1] += x[0, 0]",
    ),
    "a value that is read before it is replaced": Case(
        f"const T old = z[0]; z[0] = old + x(0, 0); {rows('y(i, 0) = old * x(i, 0);')}",
        "y[:, 0] = z[0, 0] * x[:, 0]; z[0, 0] += x[0, 0]",
        barriers=1,
    ),
    "what a loop with effects leaves": Case(
        "T s = 0, t[2] = {}; for (int j = 0; j < c; ++j) s += z[j] += x(0, j), t[j % 2] += s;"
        + rows("y(i, 0) = s * t[i % 2];"),
        "z[0] += x[0]; s = z[0].cumsum(); y[0::2, 0] = s[-1] * s[0::2].sum()\n"
        "y[1::2, 0] = s[-1] * s[1::2].sum()",
        has_joins=True,
    ),
}
BARRIERS = {
    "a read of another's write": Case(
        rows("y(i, 0) = 2 * x(i, 0);") + rows("z[i * c] = y(n - 1 - i, 0);"),
        "y[:, 0] = 2 * x[:, 0]; z[:, 0] = y[::-1, 0]",
        barriers=1,
    ),
    "a write over another's read": Case(
        rows("z[i * c] = y(index[i], 0);") + rows("y(i, 0) = x(i, 0);"),
        "z[:, 0] = y[index, 0]; y[:, 0] = x[:, 0]",
        barriers=1,
    ),
    "each thread keeps to its rows": Case(
        cells("z[i * c + j] = y(i, j) = x(i, j);")
        + "parfor(n, [&](int i) { for (int j = 1; j < c; ++j) z[i * c + j] *= y(i, j - 1); });",
        "y[:] = z[:] = x; z[:, 1:] *= x[:, :-1]",
    ),
    "loops of different counts": Case(
        cells("z[i * c + j] = x(i, j);") + "parfor(n * c, [&](int64_t k) { z[k] *= z[k]; });",
        "z[:] = x * x",
        barriers=1,
    ),
    "counters that are taken apart": Case(
        2 * "parfor(n * c, [&](int64_t k) { y(k / c, k % c) += x(k / c, k % c); });", "y += 2 * x"
    ),
    "different columns": Case(
        "y(0, 2) += 1;" + rows("y(i, 0) = x(i, 0);") + rows("y(n - 1 - i, 1) = x(i, 1);"),
        "y[0, 2] += 1; y[:, 0] = x[:, 0]; y[::-1, 1] = x[:, 1]",
    ),
    "time steps": Case(
        "for (int t = 1; t < c; ++t)" + rows("y(i, t) = y((i + 1) % n, t - 1) + x(i, t);"),
        "for t in range(1, c): y[:, t] = np.roll(y[:, t - 1], -1) + x[:, t]",
        barriers=1,
    ),
    "time steps within rows": Case(
        "for (int t = 1; t < c; ++t)" + rows("y(i, t) = y(i, t - 1) + x(i, t);"),
        "for t in range(1, c): y[:, t] = y[:, t - 1] + x[:, t]",
    ),
    "a loop until nothing changes": Case(
        f"do {{ z[0] = 0; {rows('if (y(i, 0) < i % 4) y(i, 0) += 1, z[0] = 1;')} }} while (z[0]);",
        "y[:, 0] = np.maximum(y[:, 0], np.arange(n) % 4); z[0, 0] = 0",
        barriers=3,
    ),
}
REDUCTIONS = {
    "sums and a product": reduction(
        "T s = 3, p = 2; int k = 1;",
        """for (int j = 0; j < c; ++j) if (x(i, j) > 0) s -= x(i, j), ++k;
        p *= x(i, 0) < 0 ? -1 : 1;""",
        "z[0] = s, z[1] = p, z[2] = k;",
        "z[0, :3] = 3 - x[x > 0].sum(), 2 * (-1) ** (x[:, 0] < 0).sum(), 1 + (x > 0).sum()",
    ),
    "a sum that the next loop uses": reduction(
        "T s = 0;",
        "s += x(i, 0) * x(i, 0);",
        rows("y(i, 0) = x(i, 0) * s;"),
        "y[:, 0] = x[:, 0] * (x[:, 0] ** 2).sum()",
    ),
    "maxima and minima": reduction(
        "T a = -99, b = 99, d = -99, e = 99; int k = 99;",
        """a = math::max(x(i, 0), a), b = std::min(b, x(i, 1)), d = x(i, 2) > d ? x(i, 2) : d;
        e = std::fmin(e, x(i, 2)), k = k < index[i] ? k : index[i];""",
        "z[0] = a, z[1] = b, z[2] = d, z[c] = e, z[c + 1] = k;",
        "z[0, :3] = x[:, 0].max(), x[:, 1].min(), x[:, 2].max()\n"
        "z[1, :2] = x[:, 2].min(), index.min()",
    ),
    "maxima that forget what came before a NaN": reduction(
        "T a = -99, b = 99, d = -99;",
        """const T v = i == n - 3 ? NAN : x(i, 0);
        a = std::max(v, a), b = b < v ? b : v, d = d > x(i, 1) ? d : x(i, 1), y(i, 0) += 1;""",
        "z[0] = a, z[1] = b, z[2] = d;",
        "z[0, :3] = x[-2:, 0].max(), x[-2:, 0].min(), x[:, 1].max(); y[:, 0] += 1",
    ),
    "the first argmax and the last argmin": reduction(
        "T a = -99, b = 99; int64_t first = -1, last = -1;",
        """for (int j = 0; j < c; ++j) if (x(i, j) > a) a = x(i, j), first = i * c + j;
        if (i % 2 && x(i, 0) <= b) last = i, b = x(i, 0);""",
        "z[0] = a, z[1] = first, z[2] = b, z[c] = last;",
        "odd = x[1::2, 0]; last = 2 * np.flatnonzero(odd == odd.min())[-1] + 1\n"
        "z[0, :3] = x.max(), x.argmax(), odd.min(); z[1, 0] = last",
    ),
    "flags": reduction(
        "bool any = false, all = true, none = true; int some = 0, bits = 0;",
        """any = any || i == 1, all = all && i != n - 2, some = some || i == 2, bits ^= index[i];
        if (i == n / 2) none = false;""",
        "z[0] = any, z[1] = all, z[2] = none, z[c] = some, z[c + 1] = bits;",
        "z[0, :3] = 1, 0, 0; z[1, :2] = 1, np.bitwise_xor.reduce(index)",
    ),
    "the last value": reduction(
        "T a = 7, b = 8, never = 9;",
        "a = x(i, 0); if (i % 5 == 1) b = x(i, 1); if (x(i, 0) > 99) never = 0;",
        "z[0] = a, z[1] = b, z[2] = never;",
        "z[0, :3] = x[-1, 0], x[1::5, 1][-1], 9",
    ),
    "a local array": reduction(
        "T bins[3] = {5};",
        "bins[index[i] % 3] += x(i, 0);",
        "for (int k = 0; k < 3; ++k) z[k] = bins[k];",
        "z[0, :3] = np.bincount(index % 3, x[:, 0], 3) + [5, 0, 0]",
    ),
    "partial sums that are added atomically": Case(
        "T s = 0, bins[3] = {}; for (int j = 0; j < c; ++j)"
        + rows("s += x(i, j), bins[index[i] % 3] += x(i, j);")
        + "atomic_add(s * 2, z + c); for (int k = 0; k < 3; ++k) atomic_add(bins[k], z + k);",
        "z[1, 0] += 2 * x.sum(); z[0, :3] += np.bincount(index % 3, x.sum(1), 3)",
    ),
    "Reduce": Case(
        rows("z[i] = x(i, 0);")
        + "Reduce(n, z, z, [](T& a, const T& b) { a += b; }, 5); y(0, 0) += z[0];"
        + "parfor(n, [&](int64_t i) { z[i] = 0; });",
        "y[0, 0] += 5 + x[:, 0].sum(); z.flat[:n] = 0",
        barriers=8,
    ),
    "a sum with a start that is added atomically": reduction(
        "T s = 1;", "s += x(i, 0);", "atomic_add(s * s, z);", "z[0, 0] += (1 + x[:, 0].sum()) ** 2"
    ),
}
STILL_PARALLEL = {
    "scratch of a run-time length": Case(
        "T* row = new_array<T>(c);"
        + rows("""for (int j = 0; j < c; ++j) row[j] = x(i, j);
        T own[index[i] + 1]; own[index[i]] = 2;
        for (int j = 0; j < c; ++j) y(i, j) = row[c - 1 - j] * own[index[i]] + own[0];""")
        + "del_array(row);",
        "y[:] = x[:, ::-1] * 2 + 2 * (index == 0)[:, None]",
    ),
    "scratch": Case(
        "T t, row[8], grid[8][2];"
        + rows("""t = row[0] = x(i, 0);
        for (int j = 1; j < c; ++j) row[j] = row[j - 1] + x(i, j);
        for (int j = 0; j < c; ++j) for (int k = 0; k < 2; ++k) grid[j][k] = row[j] * k;
        for (int j = 0; j < c; ++j) y(i, j) = grid[c - 1 - j][1] * t;"""),
        "y[:] = x.cumsum(1)[:, ::-1] * x[:, :1]",
    ),
    "stores of the same value": Case(
        cells("z[j] = x(0, j); y(i / 2, j) = x(i / 2, j); if (x(i, j) > 0) z[c] = 1;"),
        "z[0] = x[0]; y[: (n + 1) // 2] = x[: (n + 1) // 2]; z[1, 0] = 1",
    ),
    "a parfor inside another": Case(
        rows("T s = 0; parfor(c, [&](int j) { y(i, j) = s += x(i, j); });"), "y[:] = x.cumsum(1)"
    ),
    "one iteration's write": Case(
        rows("if (i == n - 1) z[0] += z[1] * x(i, 0);"), "z[0, 0] += z[0, 1] * x[-1, 0]"
    ),
    "a branch for a single iteration": Case(
        rows("if (n == 1) z[0] = x(i, 0); else z[i] = x(i, 1);"), "z.flat[:n] = x[:, 1]"
    ),
    "pairs": Case(
        rows("if ((i ^ 2) > i && (i ^ 2) < n) std::swap(y(i, 0), y(i ^ 2, 0));"),
        "for i in range(n):\n if i < i ^ 2 < n: y[[i, i ^ 2], 0] = y[[i ^ 2, i], 0]",
    ),
    "a stride that is an argument": Case(
        "const int64_t stride = y.shape(1);"
        + rows("for (int j = 1; j < c; ++j) z[i * stride + j] += z[i * stride + j - 1];"),
        "z[:] = z.cumsum(1)",
    ),
}
IN_ORDER = {
    "a running sum": in_order(
        "T s = 0;" + rows("y(i, 0) = s += x(i, 0);"), "y[:, 0] = x[:, 0].cumsum()", "left in 's'"
    ),
    "a recurrence between parallel loops": in_order(
        rows("y(i, 0) = x(i, 0);")
        + "T h = 1;"
        + rows("h = y(i, 0) - h;")
        + rows("z[i * c] = h * x(i, 1);"),
        "y[:, 0] = x[:, 0]; h = 1\nfor v in x[:, 0]: h = v - h\nz[:, 0] = h * x[:, 1]",
        "left in 'h'",
        barriers=1,
        has_joins=True,
    ),
    "a neighbour": in_order(
        rows("if (i) y(i, 0) = y(i - 1, 0) + x(i, 0);"),
        "y[1:, 0] = y[0, 0] + x[1:, 0].cumsum()",
        "reads an element of 'y'",
    ),
    "a distance that is an argument": in_order(
        rows("if (i >= c) z[i] = z[i - c] + x(i, 0);"),
        "for i in range(c, n): z.flat[i] = z.flat[i - c] + x[i, 0]",
        "reads an element of 'z'",
    ),
    "a reversal in place": in_order(
        rows("y(i, 0) = y(n - 1 - i, 0) * x(i, 0);"),
        "for i in range(n): y[i, 0] = y[n - 1 - i, 0] * x[i, 0]",
        "reads an element of 'y'",
    ),
    "stores of different values": in_order(
        rows("z[i % c] = x(i, 0);"),
        "for i in range(n): z[0, i % c] = x[i, 0]",
        "write the same element of 'z'",
    ),
    "a conflict for one length only": in_order(
        rows("if (c == 3 && n > 100) z[c] = x(i, 0);"),
        "if n > 100: z[1, 0] = x[-1, 0]",
        "write the same element of 'z'",
    ),
    "compaction": in_order(
        "int k = 0;" + rows("if (x(i, 0) > 0) z[k++] = x(i, 0);"),
        "kept = x[x[:, 0] > 0, 0]; z.flat[: len(kept)] = kept",
        "left in 'k'",
    ),
    "a ring buffer": in_order(
        "T ring[2] = {};" + rows("ring[i % 2] = x(i, 0); y(i, 0) = ring[(i + 1) % 2];"),
        "y[:, 0] = [0, *x[:-1, 0]]",
        "leaves in 'ring'",
    ),
    "a table of a run-time length, which each thread makes": in_order(
        "T table[n];" + rows("table[i] = x(i, 0);") + rows("y(i, 0) = table[index[i]];"),
        "y[:, 0] = x[index, 0]",
        "leaves in 'table'",
    ),
    "totals of a run-time length": in_order(
        "T sums[n];" + rows("sums[index[i]] += x(i, 0);") + "z[0] = sums[index[1]];",
        "z[0, 0] = x[index == index[1], 0].sum()",
        "exchange all of 'sums'",
    ),
    "scratch that is read afterwards": in_order(
        "T row[8];" + cells("row[j] = x(i, j);") + "z[0] = row[c - 1];",
        "z[0, 0] = x[-1, -1]",
        "leaves in 'row'",
    ),
}
TOTAL = "const T s = g.sum(c, [&](int j) { return x(i, j); });"
GROUPS = {
    "effects between calls": Case(
        groups(f"""{TOTAL} y(i, 0) = y(i, 0) * 2 + s; atomic_add(s, z);
        for (int j = 1; j < c; ++j) y(i, j) += y(i, j - 1);
        g.each(c, [&](int j) {{ y(i, j) += 1; }});"""),
        "y[:, 0] = y[:, 0] * 2 + x.sum(1); z[0, 0] += x.sum(); y[:] = y.cumsum(1) + 1",
    ),
    "reductions over groups": Case(
        "T all = 1, most = -99; int64_t row = 0;"
        + groups(f"{TOTAL} all += s; if (s > most) most = s, row = i;")
        + "z[0] = all, z[1] = row;",
        "z[0, :2] = 1 + x.sum(), x.sum(1).argmax()",
        has_joins=True,
    ),
    "a partial sum over groups": Case(
        "T all = 0;" + groups(f"{TOTAL} all += s;") + "atomic_add(all, z);", "z[0, 0] += x.sum()"
    ),
    "a call that changes a variable": in_order(
        groups("T s = 0; g.each(c, [&](int j) { s += x(i, j); }); y(i, 0) += s;"),
        "y[:, 0] += x.sum(1)",
        "changes 's'",
    ),
    "a call that reads a neighbour": in_order(
        groups("g.each(c - 1, [&](int j) { y(i, j + 1) = y(i, j) + x(i, j); });"),
        "y[:, 1:] = y[:, :1] + x[:, :-1].cumsum(1)",
        "reads an element of 'y'",
    ),
    "groups that depend on each other": in_order(
        groups(f"{TOTAL} if (i) y(i, 0) = y(i - 1, 0) + s;"),
        "y[1:, 0] = y[0, 0] + x[1:].sum(1).cumsum()",
        "reads an element of 'y'",
    ),
}
CASES = ONCE | BARRIERS | REDUCTIONS | STILL_PARALLEL | IN_ORDER | GROUPS
