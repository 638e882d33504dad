"""Derive the polynomials of the CPU kernels' elementary functions.

Run ``python tools/kernel_coefficients.py``; it rewrites `_fuse/llvm/coefficients.py`. Each is a
Chebyshev fit of what is left of the function after its leading terms, which kernels add exactly.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
OUTPUT = Path(__file__).parents[1] / "src/portops/_fuse/llvm/coefficients.py"
HALF_LN2, QUARTER_PI = mp.log(2) / 2 * 1.001, mp.pi / 4 * 1.001
LOW, HIGH = mp.sqrt(0.5) - 1, mp.sqrt(2) - 1


def series(term):
    return lambda x: mp.fsum(term(k) * x**k for k in range(120))


# Name: what it approximates, that function, its interval, and the terms for 32 and 64 bits.
FITS = {
    "EXP": (
        "(exp(r) - 1 - r) / r**2",
        series(lambda k: 1 / mp.fac(k + 2)),
        (-HALF_LN2, HALF_LN2),
        {32: 5, 64: 11},
    ),
    "EXPM1": (
        "the same, closer",
        series(lambda k: 1 / mp.fac(k + 2)),
        (-HALF_LN2, HALF_LN2),
        {32: 6, 64: 11},
    ),
    "LOG": (
        "(log(1 + f) - f + f**2 / 2) / f**3",
        series(lambda k: mp.mpf(-1) ** k / (k + 3)),
        (LOW, HIGH),
        {32: 8},
    ),
    "ATANH": (
        "(2 atanh(s) - 2 s) / s**3, in s**2",
        series(lambda k: mp.mpf(2) / (2 * k + 3)),
        (0, (HIGH / (2 + HIGH)) ** 2),
        {64: 7},
    ),
    "ATANH_TAIL": (
        "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, in s**2",
        series(lambda k: mp.mpf(2) / (2 * k + 5)),
        (0, (HIGH / (2 + HIGH)) ** 2),
        {64: 8},
    ),
    "TAN_TAIL": (
        "(tan(r) - r - r**3 / 3) / r**5, in r**2",
        series(lambda k: 2 * (4 ** (k + 3) - 1) * mp.zeta(2 * k + 6) / mp.pi ** (2 * k + 6)),
        (0, QUARTER_PI**2),
        {64: 15},
    ),
    "SIN": (
        "(sin(r) - r) / r**3, in r**2",
        series(lambda k: (-1) ** (k + 1) / mp.fac(2 * k + 3)),
        (0, QUARTER_PI**2),
        {32: 4, 64: 7},
    ),
    "COS": (
        "(cos(r) - 1) / r**2, in r**2",
        series(lambda k: (-1) ** (k + 1) / mp.fac(2 * k + 2)),
        (0, QUARTER_PI**2),
        {32: 4, 64: 7},
    ),
}


def rounded(number, bits):
    return float(str(np.float32(float(number)))) if bits == 32 else float(number)


def pieces(number, widths):
    """Split `number` into floats of so many bits, whose products with small integers are exact."""
    result = []
    for width in widths:
        with mp.workprec(width):
            result.append(float(+number))
        number -= result[-1]
    return tuple(result)


def main():
    lines = [
        '"""Written by tools/kernel_coefficients.py. Keyed by bits; highest degree first."""',
        "",
    ]
    for name, (meaning, function, interval, terms) in FITS.items():
        tables = {
            bits: tuple(rounded(c, bits) for c in mp.chebyfit(function, interval, count))
            for bits, count in terms.items()
        }
        lines += [f"# {meaning}", f"{name} = {tables}"]
    lines.append(f"LN2 = { {32: pieces(mp.log(2), (15, 24)), 64: pieces(mp.log(2), (41, 53))} }")
    for name, number, widths in (("E", mp.e, (24, 53)), ("2", 2, (15, 41))):
        tables = {
            base: {
                bits: pieces(mp.log(number, base), (width, 53))
                for bits, width in zip((32, 64), widths, strict=True)
            }
            for base in (2, 10)
        }
        lines += ["# by base, and then by bits", f"LOG_OF_{name} = {tables}"]
    lines.append(f"HALF_PI = {pieces(mp.pi / 2, (33, 33, 33, 53))}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
