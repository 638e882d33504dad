"""Small arrays: every op's call and gradient, and users' ops beside the built-in ones.

``python -m benchmarks.small softmax exp`` prints the figures of some ops, or of all.
"""

import argparse
import statistics
import timeit
import warnings
from collections import defaultdict
from functools import cache, partial

import numpy as np

import portops as po
from benchmarks import table
from portops._core.kinds import Elementwise
from portops._core.operation import Tier
from portops._core.plan import CALL_COST, WORTH_COMPILING

#: The largest has 62,500 elements, just below the size at which a first call is compiled.
SHAPES = ((4, 16), (64, 64), (250, 250))
#: Calls of the op in one gradient, so that it is the op's cost and not that of `grad` itself.
_REPEATS = 10


def best_seconds(*calls, work=CALL_COST, turns=7):
    """Time calls in turns, once they have done enough `work` for whatever pays to be compiled."""
    timers = [timeit.Timer(call) if callable(call) else call for call in calls]
    for timer in timers:
        timer.timeit(2 + WORTH_COMPILING // work)
    once = [timer.timeit(1) for timer in timers]
    counts = [max(int(1e-3 / seconds), 1) for seconds in once]
    turns = range(turns if max(once) < 5e-3 else 2)
    rounds = [[x.timeit(n) / n for x, n in zip(timers, counts, strict=True)] for _ in turns]
    return [min(times) for times in zip(*rounds, strict=True)]


def _group(op, arrays):
    if op.tier is not Tier.PRIMITIVE:
        return "composite op, against the same by hand", 2
    if arrays == 1:
        return "primitive of one array, against NumPy", 3.3
    return "primitive of several arrays, against NumPy", 5


def _calls(name, op, names):
    listed = table.listed_arguments(name)
    arrays = sum(isinstance(names.get(word), np.ndarray) for word in listed.split(", "))
    sources = f"po.{name}({listed})", table.in_numpy(name)
    yield *_group(op, arrays), [timeit.Timer(source, globals=names) for source in sources]


def _gradient(transform, xp, function, listed, names):
    """Return a call that differentiates several uses of an op in the first array that it names."""
    moving = listed.strip("[").partition(",")[0] if listed[0] != "'" else "x"
    call = eval(f"lambda function, {moving}: function({listed})", names)

    def total(x):
        return sum(
            [xp.sum(call(function, x)) for _ in range(_REPEATS - 1)], xp.sum(call(function, x))
        )

    return partial(transform(total), names[moving])


def _gradient_calls(name, op, names):
    import autograd
    import autograd.numpy as anp
    from autograd.scipy import special

    listed = table.listed_arguments(name)
    theirs = table.namesake(anp, name) or table.namesake(special, name)
    return [
        _gradient(po.grad, po, op, listed, names),
        _gradient(autograd.grad, anp, theirs, listed, names),
    ]


@cache
def _autograd_agrees(name, op):
    """Try it on tiny arrays, since what autograd lacks it may do element by element."""
    if not table.listed_arguments(name).startswith(("x", "a", "row", "column", "[", "'")):
        return False
    calls = _gradient_calls(name, op, table.arguments(SHAPES[0], "float32"))
    try:
        ours, expected = calls[0](), calls[1]()
    except (AssertionError, NotImplementedError, TypeError, ValueError):
        return False  # it has no such function or rule, or the result is not one real array
    # Its conventions may differ; and where the slope is zero, neither has anything to do.
    return expected.any() and np.allclose(ours, expected, rtol=1e-2, atol=1e-3)


def _gradients(name, op, names):
    if name != "concat" and _autograd_agrees(name, op):  # it goes by elements there, yet agrees
        yield "unfused gradient, against autograd", 1, _gradient_calls(name, op, names)


def _users_own(name, op, names):
    """Define an elementwise op again as a user would: a forward that calls `xp`, and rules."""
    listed = table.listed_arguments(name)
    if not isinstance(op, Elementwise) or listed != ("x", "x, y")[len(op.parameters.names) > 1]:
        return
    parameters = ", ".join(op.parameters.names)
    if len(op.parameters.names) > 2 or op.parameters.keywords or op.view:
        return
    twin = po.elementwise(accepts="any")(eval(f"lambda xp, {parameters}: xp.{name}({parameters})"))
    twin.derivatives.vjps, twin.derivatives.constant = op.derivatives.vjps, op.derivatives.constant
    scope = names | {"twin": twin, "op": op}
    timers = [timeit.Timer(f"{each}({listed})", globals=scope) for each in ("twin", "op")]
    yield "a user's op, against the same built in", 1.3, timers
    if op.derivatives.vjps:
        calls = [_gradient(po.grad, po, each, listed, names) for each in (twin, op)]
        yield "its gradient, against the same built in", 1.3, calls


def ratios(chosen=(), shapes=SHAPES, dtype="float32"):
    """Yield ``(group, target, op's name, shape, ours, theirs)``, in seconds."""
    for shape in shapes:
        names = table.arguments(shape, dtype)
        for name, op in table.public_ops().items():
            for comparisons in (
                (_calls, _gradients, _users_own) if name in (chosen or [name]) else ()
            ):
                for group, target, calls in comparisons(name, op, names):
                    uses = _REPEATS if "gradient" in group else 1
                    work = uses * (CALL_COST + table.size_of(name, names))
                    yield group, target, name, shape, *best_seconds(*calls, work=work)


def summarize(rows):
    """Yield for each group: its target, the count, the geometric mean, and the misses."""
    groups = defaultdict(list)
    for group, target, name, shape, ours, theirs in rows:
        groups[group, target].append((ours / theirs, name, "x".join(map(str, shape))))
    for (group, target), found in sorted(groups.items(), key=lambda item: item[0][::-1]):
        yield {
            "group": group,
            "target": target,
            "cases": len(found),
            "mean": statistics.geometric_mean(ratio for ratio, _, _ in found),
            "worst": max(found),
            "misses": sorted((each for each in found if each[0] > target), reverse=True),
        }


def run(chosen=(), shapes=SHAPES, dtype="float32"):
    """Print each ratio, and return the summary."""
    rows = []
    warnings.filterwarnings("ignore", module="autograd")  # of results that have no derivative
    for row in ratios(chosen, shapes, dtype):
        group, target, name, shape, ours, theirs = row
        mark = "MISS" if ours > target * theirs else ""
        times = f"{1e6 * ours:9.1f} us {1e6 * theirs:9.1f} us"
        print(f"{name:24}{shape!s:11}{group:44}{times}{ours / theirs:7.2f} {mark}", flush=True)
        rows.append(row)
    return list(summarize(rows))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP")
    parser.add_argument("--shape", nargs=2, type=int, action="append")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    options = parser.parse_args()
    if unknown := set(options.ops) - set(table.public_ops()):
        parser.error(f"there is no op named {min(unknown)}")
    run(options.ops, list(map(tuple, options.shape or SHAPES)), options.dtype)


if __name__ == "__main__":
    main()
