"""Derive the rational approximations of the special functions, and write their module.

Run ``python tools/fit_special.py``; it needs mpmath and takes about a minute.

Each table is a small correction to a leading term that the op computes exactly, or nearly so.
That damps the rounding errors of evaluating it. A target returns the correction, and the change
in it that would double the op's result, so the errors printed are relative errors of that result.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

MODULE = Path(__file__).parent.parent / "src/portops/_ops/special/tables.py"
PRECISION = {32: 24, 64: 53}
mp.mp.dps = 120
ROOT_2, ROOT_2PI = mp.sqrt(2), mp.sqrt(2 * mp.pi)


class Table(NamedTuple):
    formula: str
    target: Callable
    span: tuple  # the start, the end, and a scale beyond which the nodes thin out
    degrees: dict  # of the numerator and the denominator, by bits


TABLES = {}


def table(name, span, float32, float64):
    def add(target):
        TABLES[name] = Table(target.__doc__, target, span, {32: float32, 64: float64})
        return target

    return add


def mills(x):
    return mp.ncdf(-x) / mp.npdf(x)


@table("NORMAL_TAIL", (0, mp.inf, 3), (5, 5), (10, 10))
def normal_tail(x):
    """exp(-x**2 / 2) / ndtr(-x) = 2 + 2 x + x R(x)"""
    whole = ROOT_2PI / mills(x)
    return (whole - 2) / x - 2, whole / x


@table("ERFC_TAIL", (0, mp.inf, 2), (5, 5), (10, 10))
def erfc_tail(x):
    """1 / erfcx(x) = 1 + 2 x + x R(x)"""
    whole = mp.exp(-x * x) / mp.erfc(x)
    return (whole - 1) / x - 2, whole / x


@table("MILLS_REMAINDER", (0, mp.inf, 3), (5, 6), (11, 12))
def mills_remainder(x):
    """ndtr(-x) / density(x) = 1 / (x + 1 / (x + 2 / (x + R(x))))"""
    first = 1 / mills(x) - x
    third = 2 / (1 / first - x) - x
    return third, third


@table("ERF", (0, 1, 10), (3, 2), (5, 5))
def erf(square):
    """erf(x) = x + x R(x**2), up to 1"""
    ratio = mp.erf(mp.sqrt(square)) / mp.sqrt(square)
    return ratio - 1, ratio


@table("GELU", (0, 40, 2), (4, 4), (10, 10))
def gelu(x):
    """exp(-x**2 / 2) / ndtr(-x) = 2 + 2 x + x R(x), up to 40"""
    return normal_tail(x)


GELU_MINIMUM = mp.findroot(lambda x: mills(x) - x, 0.75)


@table("GELU_SLOPE", (0, 40, 3), (4, 4), (9, 9))
def gelu_slope(x):
    """gelu'(-x) = exp(-x**2 / 2) (GELU_MINIMUM - x) (1 / 2 + R(x)), up to 40"""
    whole = (mills(x) - x) / (GELU_MINIMUM - x) / ROOT_2PI
    return whole - 0.5, whole


def central_quantile(offset, scale):
    y = mp.sqrt(mp.mpf(9) / 16 - offset)
    ratio = scale * mp.erfinv(y) / y
    return ratio - 1, ratio


def tail_quantile(root, scale):
    level = (root / scale) ** 2
    x = scale * mp.findroot(lambda x: mp.log(mp.erfc(x)) + level, root / scale - 0.1)
    return root - x, x


@table("ERFINV_CENTER", (0, 9 / 16, 1), (3, 3), (7, 7))
def erfinv_center(offset):
    """erfinv(y) = y + y R(9 / 16 - y**2), up to 3 / 4"""
    return central_quantile(offset, 1)


@table("NDTRI_CENTER", (0, 9 / 16, 1), (3, 3), (7, 7))
def ndtri_center(offset):
    """ndtri((1 + y) / 2) = y + y R(9 / 16 - y**2), up to 3 / 4"""
    return central_quantile(offset, ROOT_2)


@table("ERFINV_TAIL", (0.17, 26.4, 2), (4, 5), (11, 12))
def erfinv_tail(offset):
    """erfcinv(q) = t - R(t - 1), where t = sqrt(-log(q)), up to q = 1 / 4"""
    return tail_quantile(offset + 1, 1)


@table("NDTRI_TAIL", (0.66, 37.7, 3), (4, 5), (11, 12))
def ndtri_tail(offset):
    """-ndtri(q / 2) = t - R(t - 1), where t = sqrt(-2 log(q)), up to q = 1 / 4"""
    return tail_quantile(offset + 1, ROOT_2)


@table("LGAMMA", (-0.5, 2, 1), (5, 4), (9, 8))
def lgamma(t):
    """lgamma(1 + t) = t (t - 1) / (7 / 4 + t / 2 + R(t)), from -1 / 2 to 2"""
    whole = t * (t - 1) / mp.loggamma(1 + t)
    return whole - 1.75 - t / 2, whole


@table("STIRLING", (0, 1 / 9, 0.1), (1, 1), (4, 4))
def stirling(inverse_square):
    """lgamma(x) = (x - 1 / 2) log(x) - x + log(2 pi) / 2 + R(1 / x**2) / x, from 3"""
    x = 1 / mp.sqrt(inverse_square)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(ROOT_2PI)), x / 2


@table("SINC", (0, 1 / 4, 10), (3, 0), (7, 0))
def sinc(square):
    """sin(pi r) / (pi r) = 1 + r**2 R(r**2), up to 1 / 2"""
    whole = mp.sincpi(mp.sqrt(square))
    return (whole - 1) / square, whole / square


@table("COTANGENT", (0, 1 / 4, 1), (2, 1), (4, 3))
def cotangent(square):
    """pi r cot(pi r) = (1 - 4 r**2) (1 + r**2 R(r**2)), up to 1 / 2"""
    angle = mp.pi * mp.sqrt(square)
    whole = angle * mp.cot(angle) / (1 - 4 * square)
    return (whole - 1) / square, whole / square


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


@table("DIGAMMA", (0, mp.inf, 1.5), (3, 4), (8, 9))
def digamma(t):
    """exp(digamma(1 + t)) = 1 + (1 + t - DIGAMMA_ROOT) (1 + R(t))"""
    whole = mp.expm1(mp.digamma(1 + t)) / (1 + t - DIGAMMA_ROOT)
    return whole - 1, whole


@table("I0E", (0, 32, 6), (7, 7), (15, 15))
def i0e(x):
    """1 / i0e(x)**2 = 1 + 4 x + x R(x), up to 32"""
    whole = (mp.exp(x) / mp.besseli(0, x)) ** 2
    return (whole - 1) / x - 4, 2 * whole / x


@table("I1E", (0, 32, 6), (7, 7), (15, 15))
def i1e(x):
    """(x / (2 + x) / i1e(x))**2 = 1 + 4 x + x R(x), up to 32"""
    whole = (x / (2 + x) * mp.exp(x) / mp.besseli(1, x)) ** 2
    return (whole - 1) / x - 4, 2 * whole / x


def hankel(kind, inverse_square):
    """Return x, and the factors of the cosine and the negated sine in sqrt(pi x / 2) J(x)."""
    x = 1 / mp.sqrt(inverse_square)
    factors = (-2j * x) ** (kind + 0.5) * mp.hyperu(kind + 0.5, 2 * kind + 1, -2j * x)
    return x, factors.real, factors.imag


@table("J0_P", (0, 1 / 16, 0.02), (2, 2), (6, 7))
def j0_p(inverse_square):
    """sqrt(pi x / 2) j0(x) = P cos(x - pi / 4) - Q sin(x - pi / 4); P = 1 + R(1 / x**2) / x**2"""
    x, p, _ = hankel(0, inverse_square)
    return (p - 1) * x**2, x**2


@table("J0_Q", (0, 1 / 16, 0.02), (2, 2), (6, 7))
def j0_q(inverse_square):
    """There, Q = (-1 / 8 + R(1 / x**2) / x**2) / x, from 4"""
    x, _, q = hankel(0, inverse_square)
    return (q * x + 0.125) * x**2, x**3


@table("J1_P", (0, 1 / 16, 0.02), (2, 2), (6, 7))
def j1_p(inverse_square):
    """sqrt(pi x / 2) j1(x) = P sin(x - pi / 4) + Q cos(x - pi / 4); P = 1 + R(1 / x**2) / x**2"""
    x, p, _ = hankel(1, inverse_square)
    return (p - 1) * x**2, x**2


@table("J1_Q", (0, 1 / 16, 0.02), (2, 2), (6, 7))
def j1_q(inverse_square):
    """There, Q = (3 / 8 + R(1 / x**2) / x**2) / x, from 4"""
    x, _, q = hankel(1, inverse_square)
    return (q * x - 0.375) * x**2, x**3


CONSTANTS = {
    "PI": mp.pi,
    "ROOT_PI": mp.sqrt(mp.pi),
    "ROOT_2PI": ROOT_2PI,
    "LOG_2": mp.log(2),
    "LOG_ROOT_2PI": mp.log(ROOT_2PI),
    "DIGAMMA_ROOT": DIGAMMA_ROOT,
    "GELU_MINIMUM": GELU_MINIMUM,
    "GELU_LINEAR": mp.sqrt(8 / mp.pi),
    "GELU_CUBIC": mp.sqrt(8 / mp.pi) * mp.mpf("0.044715"),
}


def rounded(value, bits):
    with mp.workprec(PRECISION[bits]):
        return +value


def nodes(span, count):
    """Return Chebyshev nodes in ``u / (u + scale)``, where u is the distance from the start."""
    start, end, scale = map(mp.mpf, span)
    top = 1 - scale / (end - start + scale)
    mapped = [top * mp.sinpi(mp.mpf(2 * k + 1) / (4 * count)) ** 2 for k in range(count)]
    return [start + scale * each / (1 - each) for each in mapped]


def solve_rounded(matrix, right, bits):
    """Solve normal equations, letting the later unknowns absorb the rounding of the earlier."""
    size = len(right)
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    for pivot in reversed(range(size)):
        for row in range(pivot):
            factor = rows[row][pivot] / rows[pivot][pivot]
            rows[row] = [a - factor * b for a, b in zip(rows[row], rows[pivot], strict=True)]
    solution = []
    for index, row in enumerate(rows):
        value = (row[-1] - mp.fdot(row[:index], solution)) / row[index]
        solution.append(rounded(value, bits) if bits else value)
    return solution


def fit(entry, bits, rounds=8):
    """Return the numerator, the denominator and the worst error, in units of roundoff.

    It solves ``P - f Q = 0`` by least squares, again and again. Dividing by the last Q makes
    that the true error, and Lawson's weights then level its peaks.
    """
    top, bottom = entry.degrees[bits]
    points = nodes(entry.span, 5 * (top + bottom) + 20)
    values, scales = zip(*map(entry.target, points), strict=True)
    columns = [[x**power for x in points] for power in range(top + 1)]
    columns += [
        [-value * x**power for x, value in zip(points, values, strict=True)]
        for power in range(1, bottom + 1)
    ]
    divisors = [(x - entry.span[0] + entry.span[2]) ** bottom for x in points]
    emphasis = [1] * len(points)
    for step in range(rounds):
        weights = [e / (d * s) ** 2 for e, d, s in zip(emphasis, divisors, scales, strict=True)]
        weighted = [[w * c for w, c in zip(weights, each, strict=True)] for each in columns]
        solution = solve_rounded(
            [[mp.fdot(row, column) for column in columns] for row in weighted],
            [mp.fdot(row, values) for row in weighted],
            bits if step == rounds - 1 else None,
        )
        numerator, denominator = solution[: top + 1], [mp.mpf(1), *solution[top + 1 :]]
        divisors = [mp.polyval(denominator[::-1], x) for x in points]
        errors = [
            abs((mp.polyval(numerator[::-1], x) / divisor - value) / scale)
            for x, divisor, value, scale in zip(points, divisors, values, scales, strict=True)
        ]
        if step >= 3:
            emphasis = [e * mp.sqrt(error) for e, error in zip(emphasis, errors, strict=True)]
    if min(divisors) <= 0:
        raise ArithmeticError(f"the fit of {entry.formula} has a pole")
    return numerator, denominator, max(errors) * 2 ** PRECISION[bits]


def literal(values, bits, indent):
    """Return a tuple's source, wrapped."""
    words = [f"{float(each):.9g}" if bits == 32 else repr(float(each)) for each in values]
    words = [word if set(word) & set(".e") else f"{word}.0" for word in words]
    per_line = 5 if bits == 32 else 3
    lines = [", ".join(words[at : at + per_line]) for at in range(0, len(words), per_line)]
    return "(" + f",\n{' ' * (indent + 1)}".join(lines) + ("," if len(words) == 1 else "") + ")"


HEADER = '''"""The special functions' coefficients. Written by tools/fit_special.py: do not edit.

A table gives a rational function R for each width of dtype: its numerator and its denominator,
lowest power first.
"""

from fractions import Fraction

# fmt: off'''


def main():
    lines = [HEADER]
    lines += [f'{name} = Fraction("{mp.nstr(value, 40)}")' for name, value in CONSTANTS.items()]
    for name, entry in TABLES.items():
        lines += ["", f"# {entry.formula}", f"{name} = {{"]
        for bits in PRECISION:
            numerator, denominator, error = fit(entry, bits)
            print(f"{name}, float{bits}: {float(error):.3f} units of roundoff")
            lines.append(f"    {bits}: ({literal(numerator, bits, 9)},")
            lines.append(f"         {literal(denominator, bits, 9)}),")
        lines.append("}")
    MODULE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
