"""`fixed_point` and `root`, which are differentiated by the implicit function theorem.

The solution is found with no derivative. An op that changes nothing then gives it one: its rules
solve a linear system, whose solution passes through such an op again, and so on to any order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from portops._core.backend import backend_of, is_array
from portops._core.derivatives import Derivatives, Positions
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.results import finish
from portops._core.shapes import checked_count
from portops._core.signature import Values
from portops._core.trace import Box, suspended
from portops._core.tracer import Tracer
from portops._core.tree import tree_map
from portops._loops import linear
from portops._loops.api import check_functions
from portops._loops.bodies import Body, Site, parts, picked, spec_of, with_replaced
from portops._loops.calculus import pullback_of, pushed
from portops._loops.carries import Carried
from portops._loops.control import reached_outputs, shared
from portops._loops.iteration import Limits, iterate
from portops._loops.loop import LoopForm, repeat
from portops._loops.trees import Tree, described, returned, site_of
from portops._traced.function import TracedFunction
from portops._transforms import boundary


class _ImplicitDerivatives(Derivatives):
    op: _Solution

    def varying(self, positions: Sequence[int]) -> Positions:
        op = self.op
        return tuple(
            [
                at
                for at in positions
                if at < op.count
                and reached_outputs(op.site, op.function, [at], by_derivatives=True)
            ]
        )

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        return set(range(self.op.count)), True

    def transposed(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        op, site = self.op, self.op.site
        given, solution, constants, _ = parts(flat, count, count, op.count)
        point, unknowns = [*constants, *solution], range(op.count, op.count + count)

        def apply(point: list[Any], weights: Sequence[Any]) -> list[Any]:
            return pullback_of(site, op.call, point, unknowns)(weights)

        weights = op.solve_linear(apply, point, list(map(site.or_zeros, given, solution)))
        return tuple(pullback_of(site, op.call, point, positions)(weights))

    def linearized(self, positions: Positions, count: int, xp: Namespace, *flat: Any) -> Values:
        op, site = self.op, self.op.site
        given, solution, constants, _ = parts(flat, len(positions), count, op.count)
        point = [*constants, *solution]

        def apply(point: list[Any], steps: Sequence[Any]) -> list[Any]:
            return pushed(site, op.call, point, dict(enumerate(steps, op.count)))[1]

        shift = pushed(site, op.call, point, dict(zip(positions, given, strict=True)))[1]
        return tuple(op.solve_linear(apply, point, list(map(site.or_zeros, shift, solution))))


class _Solution(Op[..., Any]):
    """Takes constants and a solution, and returns the solution, with its derivatives in those.

    It is a fixed point of ``function(*constants, *solution)``, or with no `limits` a zero of that.
    """

    derivatives_type = _ImplicitDerivatives

    def __init__(self, site: Site, limits: Limits | None, function: TracedFunction) -> None:
        self.site, self.limits, self.function = site, limits, function
        self.count = count = len(function.inputs) - len(function.outputs)

        def forward(xp: Namespace, /, *values: Any) -> Values:
            return tuple([xp.astype(each, each.dtype, copy=True) for each in values[count:]])

        name = "root" if limits is None else "fixed_point"
        super().__init__(forward, name=name, widen=False, fusible=False)

    def call(self, *values: Any) -> list[Any]:
        return self.site.call(self.function, values)

    def sources(self) -> list[Any]:
        return [each.op for each in self.function.equations if isinstance(each.op, Op)]

    def solve_linear(self, apply: Callable[..., Any], point: list[Any], shift: list[Any]) -> Any:
        """Return the `u` that is ``A(u) + shift``, or for a root has ``A(u) + shift == 0``.

        ``apply(point, u)`` is `A`: the function's Jacobian in its unknowns, or the transpose.
        """
        site, xp = self.site, self.site.xp

        def matrix(point: list[Any], u: Sequence[Any]) -> list[Any]:
            return list(map(site.or_zeros, apply(point, u), u))

        def equation(*u: Any) -> list[Any]:
            return list(map(xp.add, matrix(point, u), shift))

        if self.limits is None and linear.is_small(site, shift):
            return linear.by_matrix(site, partial(matrix, point), shift)
        still, start = _detached(site, point), _detached(site, shift)
        if self.limits is None:
            found = linear.by_krylov(site, partial(matrix, still), start)
        else:
            step = lambda *u: list(map(xp.add, matrix(still, u), start))  # noqa: E731
            found = iterate(site, step, start, self.limits.for_derivatives())
        return _differentiable(site, self.limits, site.trace(equation, found), found)


def _detached(site: Site, values: Sequence[Any]) -> list[Any]:
    return [finish(site.xp._stop_gradient(x)) if is_array(x) else x for x in values]


def _differentiable(site: Site, limits: Limits | None, body: Body, found: list[Any]) -> list[Any]:
    op = shared(_Solution, site, limits, body.function)
    return site.apply(op, [*map(boundary.enter, body.captured), *found])


def _check_inexact(caller: str, site: Site, names: Sequence[str], leaves: Sequence[Any]) -> None:
    if not leaves:
        raise ValueError(f"{caller}: init holds no array")
    for name, leaf in zip(names, leaves, strict=True):
        if not site.is_inexact(leaf):
            raise TypeError(f"{caller}: {name} must be floating-point, got {described(leaf)}")


def _traced_equation(
    caller: str, f: Callable[[Any], Any], init: Any
) -> tuple[Site, Tree, Body, Any]:
    """Trace a function from unknowns to values like them. Also return their first values."""
    check_functions(caller, f=f)
    unknowns = Tree.of(caller, "x", init)
    unknowns = unknowns._replace(
        leaves=[float(x) if type(x) is int else x for x in unknowns.leaves]
    )
    site = site_of(caller, unknowns.leaves, f)
    traced = Carried(
        caller, site, unknowns, lambda now, _: (f(now), lambda new: []), (), is_equation=True
    )
    first, function = traced.first[:-1], traced.body.function
    _check_inexact(caller, site, unknowns.names, first)
    without_count = TracedFunction(function.inputs[:-1], function.outputs[:-1])
    return site, unknowns, traced.body._replace(function=without_count), _detached(site, first)


def fixed_point(
    f: Callable[[Any], Any], init: Any, *, tol: float | None = None, max_steps: int = 1000
) -> Any:
    """Iterate ``x = f(x)`` from `init` until it no longer changes, and return `x`.

    It has derivatives in whatever `f` closes over, and none in `init`. They come from the implicit
    function theorem, by an iteration of their own, and need no memory for the steps.

    Parameters
    ----------
    f
        A function that contracts towards its fixed point.
    init
        An array, a number or a nested container of them, as in `scan`.
    tol
        Stop when no element of an array moves by more than `tol` times its largest, or than
        `tol` times the first step's change, up to 1. By default ``eps ** 0.75``: 2e-12 in float64,
        6e-6 in float32. If `f` contracts by a factor `q`, the error may be ``q / (1 - q)`` times
        that.
    max_steps
        Raise RuntimeError if so many steps do not suffice.

    Examples
    --------
    >>> po.grad(lambda a: po.fixed_point(lambda x: (x + a / x) / 2, 1.0))(4.0)
    array(0.25)
    """
    if tol is not None and not (isinstance(tol, (int, float, np.floating)) and tol >= 0):
        raise ValueError(f"fixed_point: tol must be a number that is not negative, got {tol!r}")
    limits = Limits(
        tol if tol is None else float(tol), checked_count(max_steps, "fixed_point: max_steps")
    )
    site, unknowns, body, first = _traced_equation("fixed_point", f, init)
    still = body._replace(captured=tuple(_detached(site, list(map(boundary.enter, body.captured)))))
    found = iterate(site, lambda *x: still(site, x), first, limits)
    return returned(unknowns, _differentiable(site, limits, body, found), ())


def root(
    f: Callable[[Any], Any], init: Any, solve: Callable[[Callable[[Any], Any], Any], Any]
) -> Any:
    """Return the `x` for which ``f(x)`` is zero, as ``solve(f, init)`` finds it.

    It has derivatives in whatever `f` closes over, by the implicit function theorem. Up to 256
    unknowns they come from the Jacobian; beyond that, from products with it.

    Parameters
    ----------
    f
        Returns values with the structure, shapes and dtypes of its argument.
    init
        An array, a number or a nested container of them, as in `scan`.
    solve
        Gets plain arrays, even under a transform, so SciPy's solvers serve. It must raise if it
        fails, since its answer is taken on trust. `vmap` calls it for each member.

    Examples
    --------
    >>> from scipy.optimize import brentq
    >>> cube_root = lambda a: po.root(lambda x: x**3 - a, 1.0, lambda f, x: brentq(f, 0, 9))
    >>> po.grad(cube_root)(8.0).round(6)
    np.float64(0.083333)
    """
    check_functions("root", solve=solve)
    site, unknowns, body, first = _traced_equation("root", f, init)
    constants = _detached(site, list(map(boundary.enter, body.captured)))
    solver = _Solver(site, body.function, unknowns, solve)
    if site.backend.run_control is None:
        found = site.apply(solver, [*constants, *first])
    else:  # only a loop gets from the library's own `vmap` down to concrete arrays
        found = repeat(
            site, LoopForm("root", 1), lambda x, _: site.apply(solver, constants + x), first
        )
    return returned(unknowns, _differentiable(site, None, body, found), ())


def _is_complex(leaf: Any) -> bool:
    backend = backend_of(leaf)
    return backend.dtypes[leaf.dtype].kind == "complex" if backend else type(leaf) is complex


def _untraced(leaf: Any) -> Any:
    """Return what a solver found as a plain array. Its derivative comes from `f` alone."""
    if not isinstance(leaf, Tracer):
        return leaf
    if isinstance(leaf := finish(leaf._backend.namespace._stop_gradient(leaf)), Box):
        raise TypeError(
            f"root: solve closes over a value that {leaf.trace.name} is tracing; "
            "it may use only f and init"
        )
    return leaf


class _Solver(Op[..., Any]):
    """Hands a user's solver a function of plain arrays. Takes constants and a first guess."""

    def __init__(self, site: Site, function: TracedFunction, unknowns: Tree, solve: Any) -> None:
        count, specs = len(function.inputs) - len(function.outputs), function.outputs
        unknowns = unknowns._replace(leaves=[])  # they may be traced
        self._site = site

        def fitted(tree: Any, what: str) -> list[Any]:
            leaves = unknowns.leaves_of(
                "root", Tree.of("root", "x", tree), f"{what} must be like init"
            )
            for name, leaf, spec in zip(unknowns.names, leaves, specs, strict=True):
                shape = tuple(getattr(leaf, "shape", ()))
                if [n for n in shape if n != 1] != [n for n in spec.shape if n != 1]:
                    raise ValueError(f"root: {name} has shape {spec.shape}, but {shape} in {what}")
                if _is_complex(leaf) and site.backend.dtypes[spec.dtype].kind != "complex":
                    found = getattr(leaf, "dtype", "complex")
                    raise TypeError(f"root: {name} is {spec.dtype}, but {found} in {what}")
            xp = site.xp
            return [
                xp.reshape(xp.asarray(x, dtype=spec.dtype, device=site.device), spec.shape)
                for x, spec in zip(leaves, specs, strict=True)
            ]

        @suspended()  # so that `solve` meets no tracer
        def forward(xp: Namespace, /, *values: Any) -> Values:
            def f(x: Any) -> Any:
                outs = site.call(function, [*values[:count], *fitted(x, "the argument of f")])
                return unknowns.holding(map(boundary.leave, outs))

            first = [site.xp.astype(x, x.dtype, copy=True) for x in values[count:]]
            answer = tree_map(_untraced, solve(f, unknowns.holding(first)))
            found = fitted(answer, "what solve returns")
            return tuple([site.xp.astype(x, x.dtype, copy=True) for x in found])

        super().__init__(forward, name="root", primitive=True, widen=False, fusible=False)
        self.defconstant("values")
        self.defshape(lambda: list(map(spec_of, specs)))
        self.defbatch(lambda size, values: self._for_each(size, values))

    def _for_each(self, size: int, values: Values) -> Values:
        site = self._site
        own = [at for at, x in enumerate(values) if is_array(x) and x.shape[0] == size]
        common = [x[0, ...] if is_array(x) and at not in own else x for at, x in enumerate(values)]

        def step(carries: list[Any], slices: list[Any]) -> list[Any]:
            return site.apply(self, with_replaced(common, own, slices))

        return tuple(repeat(site, LoopForm("root", size), step, (), picked(values, own)))
