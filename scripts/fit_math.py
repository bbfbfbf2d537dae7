"""Fit the polynomials of mobula::math and write them, with the bits of 1/pi, as C++ headers.

    python scripts/fit_math.py           # rewrite the headers
    python scripts/fit_math.py --check   # fail if a header differs

All arithmetic is mpmath's, so the output is the same on every machine.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any  # mpmath ships no type information.

FOLDER = Path(__file__).resolve().parents[1] / "templates/include/mobula"
SIGNIFICAND_BITS = {"float": 24, "double": 53}
# The normal equations square the condition number, so they need far more bits than the result.
FIT_BITS = 400
TABLE_BITS = 1500
NODES = 200
LAWSON_STEPS = 30


@dataclass(frozen=True)
class Fit:
    """A polynomial to fit: it minimises the largest `|p(v) - target(v)| * weight(v)`."""

    name: str
    meaning: str
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # Turns an error of p into the final function's relative error.
    interval: tuple[float, float]
    terms: dict[str, int]  # By C++ type.


def twice_atanh(z: Real) -> Real:
    """Return log((1 + s) / (1 - s)) / s, where z = s * s."""
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def erfc_fit(ctype: str, end: float, terms: int) -> Fit:
    """Return the fit of erf's upper part, which ends where erf rounds to 1 in `ctype`."""
    return Fit(
        "log_erfc_poly",
        "log(erfc(1 + v))",
        lambda v: mp.log(mp.erfc(1 + v)),
        # Without a floor the far end would be free to drift, and erf would never reach 1.
        lambda v: mp.erfc(1 + v) + 100 * mp.erfc(end),
        (0, end - 1),
        {ctype: terms},
    )


def erfc_ratio_fit(ctype: str, centre: int, end: float, terms: int) -> Fit:
    """Return the fit of the slowly changing factor of erfc, up to where erfc rounds to 0."""

    def target(v: Real) -> Real:
        x = centre * (1 + v) / (1 - v)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1

    meaning = f"erfc(x) exp(x^2) (1 + 2 x) - 1, v = (x - {centre}) / (x + {centre})"
    return Fit("erfc_poly", meaning, target, lambda v: 1, (-1, end), {ctype: terms})


def odd_fit(name: str, end: float, terms: dict[str, int], prefix: str = "") -> Fit:
    """Return the fit of an odd function that starts as x."""

    def ratio(v: Real) -> Real:
        return getattr(mp, name)(mp.sqrt(v)) / mp.sqrt(v)

    meaning = f"({name}(x) - x) / x^3, v = x^2"
    return Fit(
        f"{prefix}{name}_poly",
        meaning,
        lambda v: (ratio(v) - 1) / v,
        lambda v: v / ratio(v),
        (0, end),
        terms,
    )


def lgamma_fit(name: str, root: int, terms: dict[str, int]) -> Fit:
    """Return the fit of lgamma around one of its two positive roots."""

    def target(v: Real) -> Real:
        return mp.loggamma(root + v) / v

    meaning = f"lgamma({root} + v) / v"
    return Fit(name, meaning, target, lambda v: 1 / abs(target(v)), (-0.5, 0.5), terms)


def stirling_rest(v: Real) -> Real:
    x = 1 / mp.sqrt(v)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


# Each interval is slightly wider than its argument reduction needs, to allow for rounding there.
FITS = (
    Fit(
        "exp_poly",
        "(exp(v) - 1 - v) / v^2",
        lambda v: (mp.expm1(v) - v) / v**2,
        lambda v: v**2 / abs(mp.expm1(v)),
        (-0.3467, 0.3467),
        {"float": 5, "double": 11},
    ),
    Fit(
        "log1p_poly",
        "(log(1 + v) - v) / v^2",
        lambda v: (mp.log1p(v) - v) / v**2,
        lambda v: v**2 / abs(mp.log1p(v)),
        (-0.293, 0.4143),
        {"float": 9},
    ),
    Fit(
        "atanh_poly",
        "(2 atanh(s) - 2 s) / s^3, v = s^2",
        lambda v: (twice_atanh(v) - 2) / v,
        lambda v: v / 2,
        (0, 0.02944),
        {"double": 7},
    ),
    Fit(
        "atanh_tail_poly",
        "(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, v = s^2",
        lambda v: (twice_atanh(v) - 2 - 2 * v / 3) / v**2,
        lambda v: v**2 / 2,
        (0, 0.02944),
        {"double": 8},
    ),
    Fit(
        "short_log2_poly",
        "2 atanh(s) / (s log(2)), v = s^2",
        lambda v: twice_atanh(v) / mp.ln2,
        lambda v: mp.ln2 / twice_atanh(v),
        (0, 0.02944),
        {"double": 5},
    ),
    Fit(
        "short_exp2_poly",
        "2^v",
        lambda v: 2**v,
        lambda v: 2**-v,
        (-0.5, 0.5),
        {"double": 7},
    ),
    Fit(
        "erf_poly",
        "erf(x) / x - 1, v = x^2",
        lambda v: mp.erf(mp.sqrt(v)) / mp.sqrt(v) - 1,
        lambda v: mp.sqrt(v) / mp.erf(mp.sqrt(v)),
        (0, 1),
        {"float": 7, "double": 13},
    ),
    erfc_fit("float", 4, 7),
    erfc_fit("double", 6, 19),
    Fit(
        "short_sinpi_poly",
        "sin(pi x) / x, v = x^2",
        lambda v: mp.sinpi(mp.sqrt(v)) / mp.sqrt(v),
        lambda v: mp.sqrt(v) / mp.sinpi(mp.sqrt(v)),
        (0, 0.2551),
        {"double": 5},
    ),
    odd_fit("sin", 0.617, {"double": 6}),
    Fit(
        "cos_poly",
        "(cos(x) - 1 + x^2 / 2) / x^4, v = x^2",
        lambda v: (mp.cos(mp.sqrt(v)) - 1 + v / 2) / v**2,
        lambda v: v**2 / mp.cos(mp.sqrt(v)),
        (0, 0.617),
        {"double": 6},
    ),
)
# These are for the functions that only Lanes have.
LANES_FITS = (
    odd_fit("sin", 0.041, {"float": 2}, "near_"),
    Fit(
        "near_cos_poly",
        "(cos(x) - 1) / x^2, v = x^2",
        lambda v: (mp.cos(mp.sqrt(v)) - 1) / v,
        lambda v: v,
        (0, 0.041),
        {"float": 2},
    ),
    Fit(
        "near_log1p_poly",
        "(log(1 + v) - v) / v^2",
        lambda v: (mp.log1p(v) - v) / v**2,
        lambda v: v**2,
        (-0.028, 0.03125),
        {"float": 4},
    ),
    odd_fit("sinh", 1, {"float": 3, "double": 7}),
    odd_fit("asin", 0.25, {"float": 5, "double": 12}),
    odd_fit("atan", 1, {"float": 9, "double": 20}),
    erfc_ratio_fit("float", 2, 0.673, 10),
    erfc_ratio_fit("double", 4, 0.745, 22),
    lgamma_fit("lgamma_near_one_poly", 1, {"float": 13, "double": 28}),
    lgamma_fit("lgamma_near_two_poly", 2, {"float": 8, "double": 18}),
    Fit(
        "stirling_poly",
        "x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2), v = 1 / x^2",
        stirling_rest,
        lambda v: mp.sqrt(v) / 8,
        (0, 0.015625),
        {"float": 2, "double": 5},
    ),
)


def solve_rest(moments: Sequence[Real], right: Sequence[Real], fixed: Sequence[Real]) -> list[Real]:
    """Solve the normal equations for the coefficients that follow the `fixed` ones."""
    free = range(len(fixed), len(right))
    matrix = mp.matrix([[moments[i + j] for j in free] for i in free])
    rest = [right[i] - mp.fdot(fixed, moments[i : i + len(fixed)]) for i in free]
    return list(mp.lu_solve(matrix, mp.matrix(rest)))


def fit_polynomial(fit: Fit, ctype: str) -> tuple[list[Real], Real]:
    """Return coefficients that `ctype` holds exactly, lowest first, and their weighted error.

    Lawson's method: least squares, with the weights pushed towards the nodes that err most.
    """
    terms = fit.terms[ctype]
    low, high = map(mp.mpf, fit.interval)
    nodes = [
        low + (high - low) * (1 - mp.cospi((k + mp.mpf(0.5)) / NODES)) / 2 for k in range(NODES)
    ]
    targets = [fit.target(v) for v in nodes]
    weights = [fit.weight(v) for v in nodes]
    powers = [[v**k for v in nodes] for k in range(2 * terms - 1)]

    def errors(coefficients: list[Real]) -> list[Real]:
        return [
            abs(mp.polyval(coefficients[::-1], v) - target) * weight
            for v, target, weight in zip(nodes, targets, weights, strict=True)
        ]

    emphasis = [weight**2 for weight in weights]
    for _ in range(LAWSON_STEPS):
        pulled = [e * target for e, target in zip(emphasis, targets, strict=True)]
        moments = [mp.fdot(emphasis, row) for row in powers]
        right = [mp.fdot(pulled, row) for row in powers[:terms]]
        misses = errors(solve_rest(moments, right, []))
        worst = max(misses)
        emphasis = [e * miss / worst for e, miss in zip(emphasis, misses, strict=True)]

    # Rounding one at a time lets the later coefficients make up for the earlier ones.
    rounded: list[Real] = []
    for _ in range(terms):
        exact = solve_rest(moments, right, rounded)[0]
        with mp.workprec(SIGNIFICAND_BITS[ctype]):
            rounded.append(+exact)
    return rounded, max(errors(rounded))


def literal(value: Real, ctype: str = "double") -> str:
    """Return an exact C++ literal."""
    if float(value) != value:
        raise ValueError(f"{value} does not fit a double")
    digits, exponent = float(value).hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{'f' if ctype == 'float' else ''}"


def polynomial_source(fit: Fit, ctype: str) -> str:
    """Return the C++ function that evaluates one fit."""
    with mp.workprec(FIT_BITS):
        coefficients, error = fit_polynomial(fit, ctype)
    literals = [literal(c, ctype) for c in coefficients]
    rows = ",\n      ".join(", ".join(literals[k : k + 3]) for k in range(0, len(literals), 3))
    low, high = fit.interval
    return (
        f"// {fit.meaning}, on [{low}, {high}]. Error 2^{float(mp.log(error, 2)):.1f}.\n"
        f"template <typename T, If{ctype.title()}<T> = 0>\n"
        f"MOBULA_INLINE T {fit.name}(T v) {{\n  return horner(v,\n      {rows});\n}}\n"
    )


def table_row(value: Real, top: int, widths: Sequence[int]) -> str:
    """Cut `value` modulo 2^top into consecutive fields of the given numbers of bits."""
    rest = mp.fmod(value, mp.ldexp(1, top))
    fields = []
    for width in widths:
        top -= width
        fields.append(mp.ldexp(mp.floor(mp.ldexp(rest, -top)), top))
        rest -= fields[-1]
    return "  {" + ", ".join(map(literal, fields)) + "},\n"


def tables_source() -> str:
    """Return the tables whose layout trigonometric.h explains."""
    with mp.workprec(TABLE_BITS):
        narrow = [table_row(1 / mp.pi, -1 - 26 * row, (29, 29, 53)) for row in range(4)]
        wide = [table_row(mp.ldexp(2 / mp.pi, 32 * row), 21, (53,) * 4) for row in range(31)]
    return (
        "// Row k is 1 / pi modulo 2^(-1 - 26 k), cut into 29, 29 and 53 bits.\n"
        f"constexpr double kInversePi[4][3] = {{\n{''.join(narrow)}}};\n\n"
        "// Row k is 2^(32 k) * 2 / pi modulo 2^21, cut into four times 53 bits.\n"
        f"constexpr double kTwoOverPi[31][4] = {{\n{''.join(wide)}}};\n"
    )


def float_tables(comment: str, name: str, rows: Sequence[Sequence[Real]]) -> str:
    """Return an array with a table for each column of `rows`, rounded to float."""
    tables = []
    for column in zip(*rows, strict=True):
        with mp.workprec(SIGNIFICAND_BITS["float"]):
            # sin(-0) keeps its sign only if the tables' zeros are negative.
            literals = [literal(+x, "float") if x else "-0.f" for x in column]
        lines = (", ".join(literals[k : k + 5]) for k in range(0, len(literals), 5))
        tables.append("  {" + ",\n   ".join(lines) + "},\n")
    shape = f"[{len(tables)}][{len(rows)}]"
    return f"// {comment}\nalignas(64) constexpr float {name}{shape} = {{\n{''.join(tables)}}};\n"


def rounding_error(x: Real) -> Real:
    with mp.workprec(SIGNIFICAND_BITS["float"]):
        rounded = +x
    return x - rounded


def sine_row(k: int) -> list[Real]:
    """Search near k pi / 8 for an angle whose sine is a float, and whose cosine almost is."""
    sine, cosine = mp.sinpi(k / 8), mp.cospi(k / 8)
    if k % 4 == 0:
        return [sine, cosine, 0]
    sines = [sine - rounding_error(sine) + mp.ldexp(step, -24) for step in range(-200, 200)]
    points = [(s, mp.sign(cosine) * mp.sqrt(1 - s * s)) for s in sines]
    s, c = min(points, key=lambda point: abs(rounding_error(point[1])))
    return [s, c, mp.asin(sine * c - cosine * s)]


def log_row(k: int) -> list[Real]:
    """The first and the last row are for powers of two, so that nothing cancels around log(1)."""
    inverse = mp.nint(64 / (1 + mp.mpf(k + 0.5) / 32)) / 64 if k else 1
    high = mp.ldexp(mp.nint(mp.ldexp(-mp.log(inverse), 15)), -15)
    return [inverse, high, -mp.log(inverse) - high]


def exp2_row(k: int) -> list[Real]:
    power = mp.mpf(2) ** (k / 32)
    return [power, rounding_error(power)]


def erf_row(k: int) -> list[Real]:
    def target(t: Real) -> Real:
        x = k / 8 + t
        # The last piece aims a little high, so that it ends at exactly 1.
        erf = mp.erf(x) + (1e-8 if k == 31 else 0)
        return (erf / min(x, 15 / 16) if abs(x) > 1e-30 else 2 / mp.sqrt(mp.pi)) - 1

    return [mp.chop(c, 1e-30) for c in mp.chebyfit(target, [-1 / 16, 1 / 16], 5)[::-1]]


def lanes_tables_source() -> str:
    """Return the tables of lanes/math/tabulated.h, and the parts of pi / 2."""
    tables = (
        ("sin(a), cos(a) and k pi / 8 - a, for an a near k pi / 8.", "kSines", sine_row, 16),
        ("c, near 1 / (1 + (k + 1/2) / 32), and -log(c) in two parts.", "kLogs", log_row, 32),
        ("2^(k / 32) in two parts.", "kPowersOfTwo", exp2_row, 32),
        ("erf(x) / min(x, 15/16) - 1, as a polynomial in x - k / 8.", "kErfPieces", erf_row, 32),
    )
    with mp.workprec(FIT_BITS):
        parts = [float_tables(text, name, [*map(row, range(n))]) for text, name, row, n in tables]
        half_pi = table_row(mp.pi / 2, 1, (33, 33, 53)).strip(" ,\n")
    last = (
        f"// pi / 2, cut into 33, 33 and 53 bits.\nconstexpr double kHalfPiParts[3] = {half_pi};\n"
    )
    return "\n".join([*parts, last])


def header_source(path: str, include: str, fits: Sequence[Fit], tables: str) -> str:
    """Return a whole header."""
    guard = f"MOBULA_{path.upper().replace('/', '_').replace('.', '_')}_"
    parts = [
        "// Written by scripts/fit_math.py: change that script, not this file.\n"
        "// Each error is the fit's share of the relative error of the function that uses it.\n"
        f"#ifndef {guard}\n#define {guard}\n",
        f'#include "{include}"\n',
        "namespace mobula_ops::math::mobula_detail {\n// clang-format off\n",
        *(polynomial_source(fit, ctype) for fit in fits for ctype in fit.terms),
        tables,
        "// clang-format on\n}  // namespace mobula_ops::math::mobula_detail\n",
        f"#endif  // {guard}\n",
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the polynomials of mobula::math.")
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    check = parser.parse_args().check
    for path, include, fits, tables in (
        ("math/coefficients.h", "arithmetic.h", FITS, tables_source()),
        ("lanes/math/coefficients.h", "../../math/arithmetic.h", LANES_FITS, lanes_tables_source()),
    ):
        header, source = FOLDER / path, header_source(path, include, fits, tables)
        if not check:
            header.write_text(source)
        elif header.read_text() != source:
            sys.exit(f"{header} is out of date. Run scripts/fit_math.py.")


if __name__ == "__main__":
    main()
