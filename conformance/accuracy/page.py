"""Write the manual's page on accuracy and back-end support."""

import platform
from importlib.metadata import version

from conformance.accuracy.measure import BOUNDS, DTYPES, ORDERS
from conformance.accuracy.peers import PEERS
from conformance.record import all_records

_LIBRARIES = {
    "numpy": "NumPy",
    "array_api_strict": "array-api-strict",
    "cupy": "CuPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "dask": "Dask",
}

_LIMITS = """\
## Limits that the sweep does not reach

- A sum whose terms cancel loses what rounding took from the largest: `[1e8, 1, -1e8]` in float32
  loses the 1 in `sum`, `mean` and `layer_norm`, and in the gradients of `var` and `std`. A
  derivative that is exactly 0 by such cancelling may come out as rounding noise.
- The normalisations' errors are relative to a row's largest entry, not to each entry.
- `sum` and `cumulative_sum` overflow if a partial sum does. So does a tangent times a partial
  derivative that overflows by itself.
- `betaln` is swept for positive arguments only. Its slope in a negative argument loses digits when
  the other is tiny or nearly whole.
- `polygamma` with an array of orders may be about `n` ULP off. An int order is swept.

NumPy's own float32 `exp`, `expm1`, `log`, `log1p` and `tan` are up to 4 ULP off, which would use
up the aim. Unfused, portops computes them in float64, so their last bits may differ.
"""

_RELATIVE = {
    "incomplete": """\
## Incomplete gamma and beta functions

The aim is a relative error of 1e-12 in the value and 1e-10 in two derivatives, in every argument;
in float32, 1e-5 and 1e-4. Shapes are from 1e-3 to 1e4, with points near the mean, in the tails and
far out. Beside a derivative's zero, the error is relative to its size a tenth of a standard
deviation away. The private ops are behind `xp.special` and `po.stats`. A peer is shown to the order
that it has in every argument.

Second and higher derivatives of these and of `ive` can cancel, so float32 input is computed in
float64 if its device has that, which takes about twice as long. The tables are of such a device. On
others, such as JAX's by default, second derivatives can miss the aim: beside their zeros, and by up
to 3e-3 for the logarithms of the beta function's tails with a shape below 0.02.
""",
    "bessel": """\
## Bessel functions of real order

The aim is the same, for orders from 0 to 100 and arguments of every size. The sweep makes no
allowance beside a zero.
""",
    "distributions": """\
## Distributions

Shapes are from 0.1 to 1000, and points reach tail probabilities of 1e-6. These are logarithms, so
an error is absolute where the truth is below 1. The other tails are the special functions above.
""",
    "matrices": """\
## Functions of matrices

Each is a function of one 3x3 matrix, from which the solvers and the two densities take all their
arguments. It is a multiple of the identity, has eigenvalues from 0 to 1e-3 apart, or is defective.
An error is relative to the largest entry. `hermitian_function` is given `log`, which for the peers
is written with `eigh`.
""",
}

_INTRODUCTION = """\
# Accuracy and back-end support

The aim for each elementwise op is a value within 4 units in the last place (ULP) of mpmath's,
and first and second derivatives within 8, over its whole domain. Functions with shape parameters,
distributions and functions of matrices have
[aims of their own](#incomplete-gamma-and-beta-functions).

{summary}

`python -m conformance.accuracy --points {points} --write` measured these figures and wrote this
page, on {machine} with {versions}.
`python -m conformance.accuracy sigmoid` shows one op's worst inputs.

## Method

- Each op is tried at {points} seeded points for each dtype: magnitudes log-spaced from the smallest
  subnormal number to the largest finite one, moderate values, the tails where `exp` leaves the
  range, and the neighbourhoods of edges, poles and zeros. A figure is the worst error found, not a
  proven bound.
- Derivatives are taken in every argument and pair of arguments, in reverse and in forward mode.
  Points on a kink are left to the tests of conventions.
- Next to a zero crossing, where changing an argument by half changes the sign, the error is
  absolute: in ULP of the quantity's size at that distance. The values of the standard's unary
  functions get no such allowance.
- `inf` marks a NaN or an infinity where the true result is finite, or a NaN where it overflows.
- PyTorch and JAX run eagerly on the CPU, in reverse mode. They are not charged for subnormal
  inputs or results; portops is. A dash means that the library lacks the function or a derivative.
  PyTorch's `digamma` is not tried below `-2**20`, where its second derivative is too slow.
"""


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"


def figure(ulps):
    return f"{ulps:.1f}" if ulps < 100 else f"{ulps:.0e}".replace("e+0", "e").replace("e+", "e")


def cell(worst):
    """Return the errors of the value and of both derivatives, as one entry of a table."""
    return "-" if worst is None else " / ".join(figure(each.ulps) for each in worst.values())


def relative_cell(errors):
    shown = [f"{each:.0e}".replace("e-0", "e-").replace("e+0", "e") for each in errors]
    return " / ".join(shown).replace("0e0", "0") or "-"


def _relative(topic, rows):
    lines = [[f"`{x.name}`", x.dtype, *map(relative_cell, x.errors.values())] for x in rows]
    return f"{_RELATIVE[topic]}\n{_table(['Op', 'dtype', *rows[0].errors], lines)}"


def _meets_aim(row):
    return all(each.ulps <= BOUNDS[order] for worst in row for order, each in worst.items())


def _summary(results, columns):
    rows = []
    for column in columns:
        found = [[row[dtype][column] for dtype in DTYPES] for row in results.values()]
        found = [row for row in found if None not in row]
        name = column if column in PEERS else f"portops, {column}"
        rows.append([name, str(len(found)), str(sum(map(_meets_aim, found)))])
    return _table(["Library", "Functions measured", "Within the aim in both dtypes"], rows).strip()


def _misses(results):
    rows = []
    for record, by_dtype in results.items():
        ours = [x for row in by_dtype.values() for column, x in row.items() if column not in PEERS]
        for order in ORDERS[: len(ours[0])]:
            worst = max(each[order].ulps for each in ours)
            if worst > BOUNDS[order] or order in record.misses:
                reason = record.misses.get(order, (0, "Found by this sweep."))[1]
                rows.append([f"`{record.label}`", order, figure(worst), reason])
    return _table(["Op", "Quantity", "Worst ULP", "Reason"], rows) if rows else "None.\n"


def _support():
    records = all_records()
    names = {record.name for record in records}
    gaps = sorted({(x.name, *pair) for x in records for pair in x.unsupported.items()})
    counts = [
        [title, str(len(names - {name for name, library, _ in gaps if library == key}))]
        for key, title in _LIBRARIES.items()
    ]
    rows = [[f"`{name}`", _LIBRARIES[library], reason] for name, library, reason in gaps]
    return (
        f"The conformance records cover {len(names)} ops, operators and creation functions. "
        "This section\nrestates them; `pytest conformance --portops-backend NAME` checks it. "
        "CuPy's row needs a GPU\nto check, and this page does not say that it has been.\n\n"
        + _table(["Back end", "Declared without a gap"], counts)
        + "\nFor each pair below, the calls that the library cannot make raise an error that "
        "names the op.\n\n"
        + (_table(["Op", "Back end", "Reason"], rows) if rows else "There are none.\n")
    )


def render(results, relative, points):
    """Return the page, given ``results[record][dtype][column]`` and other topics' rows."""
    columns = list(next(iter(results.values()))[DTYPES[0]])
    packages = ["numpy", "llvmlite", "mpmath", *[PEERS[x][0] for x in columns if x in PEERS]]
    sections = [
        _INTRODUCTION.format(
            summary=_summary(results, columns),
            points=points,
            machine=f"{platform.machine()} {platform.system()}",
            versions=", ".join(f"{package} {version(package)}" for package in packages),
        ),
        f"## Known misses\n\n{_misses(results)}",
        _LIMITS,
    ]
    for dtype in DTYPES:
        rows = [
            [f"`{record.label}`", *map(cell, results[record][dtype].values())]
            for record in sorted(results, key=lambda record: record.label)
        ]
        sections.append(
            f"## {dtype}\n\nWorst ULP: value / first derivative / second derivative.\n\n"
            + _table(["Op", *columns], rows)
        )
    sections += [_relative(*each) for each in relative.items()]
    return "\n".join([*sections, f"## Back-end support\n\n{_support()}"])
