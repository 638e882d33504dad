"""`scan`, `fori_loop`, `while_loop` and `cond`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from portops._core.backend import backend_of, is_array, is_scalar
from portops._core.dtypes import Array
from portops._core.results import wrap
from portops._core.shapes import checked_count
from portops._core.trace import Box
from portops._core.tree import flatten, unflatten
from portops._loops.bodies import Body, Site, parts, slice_of
from portops._loops.branch import choose_body
from portops._loops.carries import Carried
from portops._loops.loop import LoopForm, repeat, repeat_body
from portops._loops.trees import (
    Tree,
    as_array,
    check_alike,
    check_test,
    described,
    number_like,
    returned,
    site_of,
)
from portops._traced.function import TracedFunction
from portops._transforms import boundary

Carry = TypeVar("Carry")
R = TypeVar("R")


def check_functions(caller: str, **functions: Any) -> None:
    """Raise unless each of these can be called."""
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{caller}: {name} must be a function, got {type(function).__name__}")


def _length_of(xs: Tree, length: int | None) -> int:
    lengths = {} if length is None else {"length": checked_count(length, "scan: length")}
    for name, x in zip(xs.names, xs.leaves, strict=True):
        if not (is_array(x) and x.ndim):
            raise ValueError(f"scan: {name} needs an axis to go along, got {described(x)}")
        if not isinstance(x.shape[0], int):
            raise ValueError(f"scan: the length of {name} is not known; compute its chunk sizes")
        lengths[name] = x.shape[0]
    if not lengths:
        raise ValueError("scan: give xs or a length")
    (first, count), *others = lengths.items()
    for name, other in others:
        if other != count:
            raise ValueError(
                f"scan: the lengths differ: {first} has {count}, but {name} has {other}"
            )
    return count


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` for each `x` along `xs`. Return the last carry and the `ys`.

    `f` is traced once, whatever the length, and may close over anything.

    Parameters
    ----------
    f
        Returns a carry with the structure, shapes and dtypes of the one that it got, and a `y`.
    init
        The first carry: an array, a number or a nested container of them. A Python number takes
        the dtype that `f` gives it.
    xs
        An array or a nested container of arrays, to go through along the first axis.
    length
        The number of steps, if there are no `xs`.
    reverse
        Go from the last `x` to the first. Each `y` still stands where its `x` does.
    checkpoint
        Have reverse mode run each step twice, so that its memory grows only as the square root of
        the length.

    Examples
    --------
    >>> po.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (array(6.), array([0., 1., 3.]))
    """
    check_functions("scan", f=f)
    carry, inputs = Tree.of("scan", "carry", init), Tree.of("scan", "xs", xs)
    form = LoopForm("scan", _length_of(inputs, length), bool(reverse))
    site = site_of("scan", [*carry.leaves, *inputs.leaves], f)
    arrays, outputs = list(map(boundary.enter, inputs.leaves)), []

    def step(now: Any, slices: list[Any]) -> tuple[Any, Callable[[Any], Sequence[Any]]]:
        out = f(now, inputs.holding(map(wrap, slices)))
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError(f"scan: f must return a pair (carry, y), got {_kind_of(out)}")
        outputs.append(y := Tree.of("scan", "y", out[1]))
        return out[0], lambda new: [as_array(site, leaf) for leaf in y.leaves]

    traced = Carried("scan", site, carry, step, list(map(slice_of, arrays)))
    run = _in_blocks if checkpoint else partial(repeat_body, unwanted=(len(carry.leaves),))
    last, _, ys = parts(run(site, form, traced.body, traced.first, arrays), len(carry.leaves), 1)
    return returned(carry, last, traced.first), returned(outputs[-1], ys, arrays)


def _kind_of(out: Any) -> str:
    if isinstance(out, (tuple, list)):
        return f"{len(out)} values"
    return "one array" if is_array(out) else type(out).__name__


def _in_blocks(
    site: Site, form: LoopForm, body: Body, carries: list[Any], xs: list[Any]
) -> list[Any]:
    """Scan over blocks of steps, of which reverse mode keeps only the first carries."""
    xp, length = site.xp, form.length or 0
    size = max(math.isqrt(length), 1)
    blocks, rest = divmod(length, size)

    def steps(count: int, state: list[Any], slices: list[Any]) -> list[Any]:
        inner = form._replace(length=count, is_recomputed=True)
        return repeat(site, inner, lambda *pair: body(site, [*pair[0], *pair[1]]), state, slices)

    whole, left = slice(rest, None), slice(None, rest)
    if not form.reverse:
        whole, left = slice(None, length - rest), slice(length - rest, None)
    blocked = [xp.reshape(wrap(x)[whole], (blocks, size, *x.shape[1:])) for x in xs]
    outs = repeat(site, form._replace(length=blocks), partial(steps, size), carries, blocked)
    carries, ys = parts(outs, len(carries))
    ys = [xp.reshape(y, (blocks * size, *y.shape[2:])) for y in ys]
    if not rest:
        return [*carries, *ys]
    carries, more = parts(steps(rest, carries, [wrap(x)[left] for x in xs]), len(carries))
    pairs = zip(more, ys, strict=True) if form.reverse else zip(ys, more, strict=True)
    return [*carries, *[xp.concat(list(map(wrap, pair))) for pair in pairs]]


def _rearranged(body: Body, inputs: Sequence[int], outputs: Sequence[int]) -> Body:
    """Return a body with its own inputs, and its outputs, in other orders."""
    captured, own = parts(body.function.inputs, len(body.captured))
    ordered = [*captured, *[own[at] for at in inputs]]
    function = TracedFunction(ordered, [body.function.outputs[at] for at in outputs])
    return body._replace(function=function)


def _while_true(site: Site, form: LoopForm, traced: Carried, own: list[Any]) -> list[Any]:
    """Run a traced body, and return the user's carries.

    portops' `own` carries, such as the test and the index, come last in the body. `Loop` wants the
    test first, so they are moved to the front.
    """
    count = len(traced.first)
    order = [*range(count, count + len(own)), *range(count)]
    body = _rearranged(traced.body, order, order)
    unwanted = (*range(len(own)), len(order) - 1)
    return repeat_body(site, form, body, [*own, *traced.first], (), unwanted=unwanted)[
        len(own) : -1
    ]


def _bound(name: str, value: Any) -> Any:
    """Return a bound as an int, unless it is traced, or may not be on the host."""
    if type(value) is int:
        return value
    backend = backend_of(value) if is_array(value) and not value.ndim else None
    if backend is None or backend.dtypes[value.dtype].kind not in ("signed", "unsigned"):
        raise TypeError(f"fori_loop: {name} must be an integer scalar, got {described(value)}")
    value = boundary.enter(value)
    return int(value) if backend.on_host and not isinstance(value, Box) else value


def fori_loop(
    lower: int | Array, upper: int | Array, body: Callable[[Array, Any], Any], init: Any
) -> Any:
    """Run ``carry = body(i, carry)`` for `i` in ``range(lower, upper)``, and return the last carry.

    In a compiled loop, reading and writing ``carry[i]`` cost only the elements touched, in the
    gradient too.

    Parameters
    ----------
    lower, upper
        Ints or 0-d integer arrays. They may be traced, so an inner loop's bounds may depend on an
        outer one's `i`.
    body
        Gets `i` as a 0-d integer array, and returns a carry with the structure, shapes and dtypes
        of the one that it got. It is traced once.
    init
        The first carry: an array, a number or a nested container of them, as in `scan`.

    Examples
    --------
    >>> def double(i, x):
    ...     x[i] = 2 * x[i - 1]
    ...     return x
    >>> po.fori_loop(1, 4, double, np.ones(4))
    array([1., 2., 4., 8.])
    """
    check_functions("fori_loop", body=body)
    carry, bounds = (
        Tree.of("fori_loop", "carry", init),
        [_bound("lower", lower), _bound("upper", upper)],
    )
    site = site_of("fori_loop", [*carry.leaves, *bounds], body)
    xp, dtype = site.xp, site.xp._index_dtype(site.device)
    start, stop = (xp.astype(as_array(site, x, dtype), dtype, copy=False) for x in bounds)
    is_counted = all(type(each) is int for each in bounds)
    own = [start] if is_counted else [xp.less(start, stop), start]

    def step(now: Any, boxes: list[Any]) -> tuple[Any, Callable[[Any], Sequence[Any]]]:
        following = xp.add(boxes[-1], 1)
        others = [following] if is_counted else [xp.less(following, stop), following]
        return body(boundary.standing_for(0, boxes[-1]), now), lambda new: others

    traced = Carried("fori_loop", site, carry, step, own)
    form = LoopForm("fori_loop", max(bounds[1] - bounds[0], 0) if is_counted else None)
    return returned(carry, _while_true(site, form, traced, own), traced.first)


def while_loop(
    cond: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    max_steps: int | None = None,
) -> Any:
    """Run ``carry = body(carry)`` while ``cond(carry)`` is true, and return the last carry.

    Reverse mode works too, and needs no bound on the number of steps.

    Parameters
    ----------
    cond
        Returns a boolean scalar.
    body
        Returns a carry with the structure, shapes and dtypes of the one that it got.
    init
        The first carry: an array, a number or a nested container of them, as in `scan`.
    max_steps
        The most steps to take before giving up. By default there is no limit.

    Raises
    ------
    RuntimeError
        If `cond` is still true after `max_steps` steps.

    Examples
    --------
    >>> po.grad(lambda x: po.while_loop(lambda y: y < 100, lambda y: y * x, x))(3.0)
    array(405.)
    """
    check_functions("while_loop", cond=cond, body=body)
    limit = None if max_steps is None else checked_count(max_steps, "while_loop: max_steps")
    failure = f"while_loop: the condition still holds after max_steps={max_steps} steps"
    carry = Tree.of("while_loop", "carry", init)
    site = site_of("while_loop", carry.leaves, cond, body)
    form = LoopForm("while_loop", None, max_steps=limit, failure=failure)

    def test(now: Any) -> list[Any]:
        check_test(form.name, "what cond returns", result := cond(now))
        return [as_array(site, result)]

    likes = [site.scalar(site.xp.bool)]
    traced = Carried(form.name, site, carry, lambda now, _: (body(now), test), likes)
    state = traced.first[:-1]
    first = site.trace(lambda *boxes: test(carry.traced(boxes)), state, users=form.name)
    return returned(carry, _while_true(site, form, traced, first(site, state)), state)


def cond(
    pred: bool | Array, if_true: Callable[..., R], if_false: Callable[..., R], *operands: Any
) -> R:
    """Return ``if_true(*operands)`` if `pred` is true, and else ``if_false(*operands)``.

    Only the chosen branch runs. Where `vmap` maps `pred` both do, and a NaN in the other spoils no
    derivative.

    Parameters
    ----------
    pred
        A bool or a 0-d boolean array, which may be traced.
    if_true, if_false
        Both are traced, and must agree in the structure, shapes and dtypes of their results.
    *operands
        Their arguments, which may be nested containers. They may also close over what they need.

    Examples
    --------
    >>> po.vmap(po.grad(lambda x: po.cond(x > 0, po.sqrt, po.negative, x)))(np.array([4.0, -4.0]))
    array([ 0.25, -1.  ])
    """
    check_functions("cond", if_true=if_true, if_false=if_false)
    check_test("cond", "pred", pred)
    leaves, structure = flatten(operands)
    site = site_of("cond", [pred, *leaves], if_true, if_false)
    arrays = [
        boundary.enter(x) if is_array(x) and not boundary.is_not_numeric(x) else x for x in leaves
    ]
    trees: list[Tree] = []

    def arm(function: Callable[..., Any]) -> list[Any]:
        lifted = [boundary.as_tracer(x) if is_array(x) else x for x in arrays]
        trees.append(tree := Tree.of("cond", "result", function(*unflatten(structure, lifted))))
        found = trees[0].leaves_of("cond", tree, _AGREE)
        return [None if is_scalar(x) else as_array(site, x) for x in found]

    arms = [site.trace(partial(arm, each), (), users="cond") for each in (if_true, if_false)]
    arms = _with_numbers(site, arms, [trees[0].leaves_of("cond", each, _AGREE) for each in trees])
    check_alike("cond", _AGREE, trees[0].names, *[each.function.outputs for each in arms])
    return returned(trees[0], choose_body(site, as_array(site, pred), arms), arrays)


_AGREE = "both branches must return alike"


def _with_numbers(site: Site, arms: list[Body], leaves: list[list[Any]]) -> list[Body]:
    """Turn each number that a branch returns into an array of the other branch's dtype."""

    def filled(arm: Body, own: list[Any], other: list[Any]) -> list[Any]:
        return [
            number_like(site, number, model) if out is None else out
            for out, number, model in zip(arm(site, ()), own, other, strict=True)
        ]

    return [
        site.trace(partial(filled, arm, own, other), ()) if arm.gaps else arm
        for arm, own, other in zip(arms, leaves, leaves[::-1], strict=True)
    ]
