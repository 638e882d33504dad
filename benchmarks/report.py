"""Put a run's figures into the manual: ``python -m benchmarks.report figures.json``."""

import json
import os
import platform
import re
import sys
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import programs
from benchmarks.throughput import MODES, summarize

DOCS = Path(__file__).parents[1] / "docs"
TITLES = {
    "representative": "Representative ops",
    "library": "Library ops",
    "fused": "Fused functions",
}
TARGETS = {"representative": "1.15x, 0.8x", "library": "1.5x, 0.8x", "fused": "1.4x, 0.8x"}


def machine():
    """Describe the hardware and the versions in one sentence."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = "AVX-512" if "avx512f" in text else "AVX2" if "avx2" in text else platform.machine()
    installed = {each.name.lower(): each.version for each in distributions()}
    names = ("numpy", "llvmlite", "torch", "jax", "autograd")
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.processor()} ({vectors}), "
        f"{platform.system()}, Python {platform.python_version()}, {versions}"
    )


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def summary_table(rows, sides):
    cells = {}
    for suite, dtype, _, mean, worst in summarize(rows):
        cells.setdefault((suite, dtype), []).append(f"{mean:.2f}x, {worst:.2f}x")
    return table(
        ["Suite", "dtype", "Both sizes", *(f"{side}x{side}" for side in sides), "Target"],
        [
            [TITLES[suite], dtype, *figures, TARGETS[suite] if dtype == "float32" else ""]
            for (suite, dtype), figures in cells.items()
        ],
    )


def case_table(rows, sides):
    cells = {}
    for row in sorted(rows, key=lambda row: row["side"]):
        cell = (
            f"{1e3 * row['seconds']['portops']:.3g} ms, {row['ratio']:.2f}x {row['fastest_peer']}"
        )
        cells.setdefault(row["case"], []).append(cell)
    header = ["Case", *(f"{side}, {mode}" for side in sides for mode in MODES)]
    return table(header, [[name, *figures] for name, figures in cells.items()])


def program_table(rows):
    def milliseconds(seconds, name):
        return f"{1e3 * seconds[name]:.4g} ms" if name in seconds else ""

    def line(case, seconds, first_seconds, lost, fastest_peer, ratio):
        failures = "".join(f" ({name} failed)" for name in lost)
        return [
            case,
            milliseconds(seconds, "portops"),
            f"{milliseconds(seconds, fastest_peer)}, {fastest_peer}{failures}",
            f"{ratio:.2f}x",
            *(milliseconds(first_seconds, name) for name in ("portops", "jax.jit")),
        ]

    header = ["Program", "portops", "Fastest peer", "Speed", "First call", "JAX's first call"]
    return f"{table(header, [line(**row) for row in rows])}\n\n{programs.summary(rows)}"


def overhead_table(rows):
    def line(what, ours, theirs, unit, whose, **_):
        against = [f"{theirs:.4g} {unit}, {whose}", f"{ours / theirs:.2f}"] if whose else ["", ""]
        return [what, f"{ours:.4g} {unit}", *against]

    return table(["What", "portops", "Beside", "Ratio"], [line(**row) for row in rows])


def scaling_table(rows):
    """The rows named `program: figure`, as a line for each program."""
    cells = {}
    for row in rows:
        program, _, figure = row["what"].partition(": ")
        cells.setdefault(program, {})[figure] = f"{row['ours']:.3g} {row['unit']}"
    figures = list(dict.fromkeys(figure for each in cells.values() for figure in each))
    lines = [[program, *(each.get(x, "") for x in figures)] for program, each in cells.items()]
    return table(["Gradient of", *map(str.capitalize, figures)], lines)


def small_table(groups):
    def line(group, target, cases, mean, worst, misses):
        ratio, name, shape = worst
        met = f"{cases - len(misses)} of {cases}"
        return [
            group[0].upper() + group[1:],
            f"{mean:.2f}",
            f"{ratio:.2f}, `{name}` at {shape}",
            f"{target}",
            met,
        ]

    header = ["What", "Geometric mean", "Worst", "Target", "Cases within it"]
    lines = [table(header, [line(**group) for group in groups]), ""]
    for group in groups:
        worst = {name: ratio for ratio, name, _ in reversed(group["misses"])}
        listed = ", ".join(f"`{x}` {worst[x]:.1f}" for x in sorted(worst, key=worst.get)[::-1])
        lines += [f"- Over the target for {group['group'].partition(',')[0]}: {listed}."] * bool(
            worst
        )
    return "\n".join(lines)


def draw(rows, sides):
    import matplotlib.pyplot as plt

    names = list(dict.fromkeys(row["case"] for row in rows))
    figure, panels = plt.subplots(1, len(sides), figsize=(9, 6), sharex=True, sharey=True)
    for panel, side in zip(figure.axes, sides, strict=True):
        for mode, shift in zip(MODES, (-0.2, 0.2), strict=True):
            ratios = [row["ratio"] for row in rows if (row["side"], row["mode"]) == (side, mode)]
            places = [at + shift for at in range(len(names))]
            panel.barh(places, [ratio - 1 for ratio in ratios], 0.4, left=1, label=mode)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"{side}x{side}", xscale="log", xlabel="times as fast as the fastest peer")
        panel.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        panel.minorticks_off()
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    panels[0].legend(loc="center right")
    figure.tight_layout()
    plt.rcParams["svg.fonttype"] = "none"
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


def main(*paths):
    """Rewrite the marked parts of docs/performance.md that these runs have figures for."""
    runs = [json.loads(Path(path).read_text()) for path in paths]
    kinds = ("throughput", "programs", "overheads", "small")
    every, whole, overheads, groups = ([row for run in runs for row in run[x]] for x in kinds)
    rows = [row for row in every if row["pages"] == "huge"]
    single, sides = [x for x in rows if x["dtype"] == "float32"], sorted({x["side"] for x in rows})
    apart = {
        suite: [row for row in overheads if row["suite"] == suite]
        for suite in ("loops", "loop-scaling", "substitution", "special", "signals")
    }
    others = [row for row in overheads if row["suite"] not in apart]
    scaling = apart.pop("loop-scaling")
    parts = {
        "machine": f"Measured on {runs[0]['machine']}.",
        "programs": whole and program_table(whole),
        **{suite: own and overhead_table(own) for suite, own in apart.items()},
        "summary": rows and summary_table(rows, sides),
        "small": groups and small_table(groups),
        "cases": single and case_table(single, sides),
        "loop-scaling": scaling and scaling_table(scaling),
        "overheads": others and overhead_table(others),
    }
    page = (DOCS / "performance.md").read_text()
    for name in filter(parts.get, parts):
        start, end = f"<!-- {name} -->\n", "<!-- end -->"
        before, rest = page.split(start)
        page = f"{before}{start}\n{parts[name]}\n\n{rest[rest.index(end) :]}"
    (DOCS / "performance.md").write_text(page)
    if single:
        draw(single, sides)


if __name__ == "__main__":
    main(*sys.argv[1:])
