"""The op behind every loop, and how it runs without the compiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from portops._core.config import SETTINGS
from portops._core.derivatives import Positions
from portops._core.dtypes import Spec
from portops._core.results import finish
from portops._core.shelter import imported
from portops._core.signature import Values
from portops._loops.bodies import Body, Site, parts, picked, slice_of, with_replaced
from portops._loops.control import Sweeps, reached_outputs, shared, specs_of
from portops._loops.hoisting import hoist_invariants, hoist_products
from portops._loops.pull import Sweeping
from portops._traced.as_op import TracedOp
from portops._traced.function import TracedFunction
from portops._transforms import boundary


class LoopForm(NamedTuple):
    """How a loop repeats its body."""

    name: str
    #: The number of steps. With None there is one for each entry of the tape that it reads, or with
    #: no tape it runs while its first carry is true.
    length: int | None
    reverse: bool = False
    #: Going on past so many steps raises RuntimeError, with the message `failure`.
    max_steps: int | None = None
    failure: str = ""
    is_recomputed: bool = False
    #: How many of the body's last outputs are added to a tape, which is the loop's last result.
    pushes: int | None = None
    #: How many of its last inputs are taken off a tape, which is the loop's last argument.
    pops: int | None = None

    @property
    def is_tested(self) -> bool:
        """Whether its first carry tells it when to stop."""
        return self.length is None and self.pops is None


class Tape(list[Any]):
    """What each step of a loop left for the backward pass. Traces take it for one integer."""


#: ``step(carries, xs)`` gives the next carries and then the ys.
StepFunction = Callable[[list[Any], list[Any]], Sequence[Any]]


def repeat(
    site: Site,
    form: LoopForm,
    step: StepFunction,
    carries: Sequence[Any],
    xs: Sequence[Any] = (),
    tape: tuple[Any, Sequence[Spec]] | None = None,
) -> list[Any]:
    """Run a loop, and return its last carries, its ys, and any tape that it writes.

    A `tape` to read comes with the specs of each step's entry, which `step` gets after its xs.
    """
    likes = [*carries, *map(slice_of, xs), *(tape[1] if tape else ())]
    body = site.trace(lambda *boxes: step(*parts(boxes, len(carries))), likes)
    return repeat_body(site, form, body, carries, xs, tape[:1] if tape else ())


def repeat_body(
    site: Site,
    form: LoopForm,
    body: Body,
    carries: Sequence[Any],
    xs: Sequence[Any],
    tapes: Sequence[Any] = (),
    unwanted: Positions = (),
) -> list[Any]:
    """Like `repeat`, for a body that is traced already. The `unwanted` results may be None."""
    captured, state, rest = parts(body.function.inputs, len(body.captured), len(carries))
    outputs = body.function.outputs
    # A carry that no step changes is as good as closed over.
    fixed = [at for at, x in enumerate(state) if outputs[at] is x and (at or not form.is_tested)]
    changing = [at for at in range(len(state)) if at not in fixed]
    constants = dict(zip(captured, map(boundary.enter, body.captured), strict=True))
    constants |= {state[at]: carries[at] for at in fixed}
    slices = dict(zip(rest, xs, strict=False))
    outputs = (*picked(outputs, changing), *outputs[len(state) :])
    hoist_invariants(site, outputs, constants, surely_runs=bool(form.length))
    if form.length and not tapes:
        hoist_products(site, outputs, constants, slices, form.length)
    inputs = [*constants, *picked(state, changing), *slices, *rest[len(xs) :]]
    counts = len(constants), len(changing), len(slices)
    op = shared(Loop, site, (form, *counts), TracedFunction(inputs, outputs))
    values = [*constants.values(), *picked(carries, changing), *slices.values(), *tapes]
    places = [*changing, *range(len(state), len(state) + len(op.results) - len(changing))]
    wanted = tuple([at for at, place in enumerate(places) if place not in unwanted])
    op, arguments, results = op.narrowed(wanted) or (op, range(len(values)), range(len(places)))
    found = {at: carries[at] for at in fixed}
    if results or form.length is None:
        found |= zip(
            picked(places, results), site.apply(op, picked(values, arguments)), strict=True
        )
    return list(map(found.get, range(len(places) + len(fixed))))


class Loop(Sweeping):
    """Repeats a `body` from constants, carries and slices of xs to carries and slices of ys.

    The op takes those constants, carries and xs, and gives the last carries and the ys.
    """

    def __init__(self, site: Site, options: tuple[LoopForm, int, int, int], body: TracedFunction):
        self.form, self.constants, self.carries, self.xs = options
        form, self.body = self.form, body
        self.ys = len(body.outputs) - self.carries - (form.pushes or 0)
        whole, sliced, _ = parts(specs_of(body.inputs), self.constants + self.carries, self.xs)
        last, stacked, _ = parts(specs_of(body.outputs), self.carries, self.ys)
        tape = site.scalar(site.xp._index_dtype(site.device))
        arguments = [*whole, *map(self._stacked, sliced), *[tape] * (form.pops is not None)]
        results = [*last, *map(self._stacked, stacked), *[tape] * (form.pushes is not None)]
        super().__init__(form.name, site, [body], arguments, results)
        self.has_tape = (form.pushes, form.pops) != (None, None)
        self.is_recomputed = form.is_recomputed

    def _stacked(self, spec: Spec) -> Spec:
        return Spec((self.form.length or 0, *spec.shape), spec.dtype)

    def grouped(self, values: Sequence[Any]) -> list[list[Any]]:
        """Cut the op's or the body's inputs into constants, carries, xs and the rest."""
        return parts(values, self.constants, self.carries, self.xs)

    def call(self, *groups: Sequence[Any]) -> list[Any]:
        """Apply the body once."""
        return self.site.call(self.body, [value for group in groups for value in group])

    def inlined(self, *values: Any) -> list[Any]:
        constants, carries, xs, _ = self.grouped(values)
        form = self.form._replace(is_recomputed=False)  # or its pullback would recurse for ever
        return repeat(self.site, form, partial(self.call, constants), carries, xs)

    def spread(self, positions: Sequence[int], *, by_derivatives: bool) -> tuple[Positions, ...]:
        """Return the body's inputs and outputs that depend, at some step, on these arguments."""
        inputs, carries = set(positions), range(self.constants, self.constants + self.carries)
        while True:
            outputs = reached_outputs(self.site, self.body, inputs, by_derivatives=by_derivatives)
            fed = {self.constants + at for at in outputs if at < self.carries}
            if self.form.is_tested and not by_derivatives and self.constants in inputs:
                fed.update(carries)  # they all depend on when it stops
            if fed <= inputs:
                last = [at - self.constants for at in inputs if at in carries]
                return tuple(sorted(inputs)), tuple(sorted({*outputs, *last}))
            inputs |= fed

    def _reach(self, positions: Positions, by_derivatives: bool) -> Positions:
        return self.spread(positions, by_derivatives=by_derivatives)[1]

    def narrowed(self, results: Positions) -> tuple[Loop, Any, Any] | None:
        return self.derived(_narrowed, results) or None

    def push(
        self, values: Sequence[Any], tangents: Mapping[int, Any]
    ) -> tuple[list[Any], dict[int, Any]]:
        return _rules().push(self, values, tangents)

    def batch(self, positions: Positions, size: int, *values: Any) -> list[Any]:
        return _rules().batch(self, positions, size, values)

    def sweeps(
        self, values: Sequence[Any], moving: Positions, seeded: Positions, at_hand: Positions
    ) -> Sweeps | None:
        return _rules().LoopSweeps(self, values, moving, seeded, at_hand).as_pair()

    def step_by_step(self, values: Values) -> Sequence[Any]:
        backend, form = self.site.backend, self.form
        constants, carries, xs, tapes = self.grouped(values)
        debug, step = SETTINGS.get().debug, self.derived(_stepper)
        xp = backend.namespace if debug else backend.native  # debug checks only ops
        xs = [xp.unstack(each) for each in xs] if debug else xs
        rows, tape = [], Tape()
        for count, at in enumerate(self._steps(tapes)):
            if form.is_tested and backend.chunked:  # or each test would compute all earlier steps
                own = self.derived(_behind_the_test)
                carries = with_replaced(carries, own, backend.computed(picked(carries, own)))
            if form.is_tested and not carries[0]:
                break
            if count == form.max_steps:
                raise RuntimeError(form.failure)
            slices = [x[at] if debug else x[at, ...] for x in xs]
            outs = step((*constants, *carries, *slices, *(tapes[0][~count] if tapes else ())))
            carries, ys, entry = parts(outs, self.carries, self.ys)
            rows += [ys] * bool(ys)
            tape += [entry] * (form.pushes is not None)
        columns = zip(*rows[:: -1 if form.reverse else 1], strict=True)
        specs = self.results[self.carries :][: self.ys]
        ys = [xp.stack(list(each)) for each in columns]
        ys = ys or [finish(self.site.zeros(each)) for each in specs]  # plain, even in a transform
        return [*carries, *ys, *[tape] * (form.pushes is not None)]

    def _steps(self, tapes: Sequence[Tape]) -> Iterator[int]:
        if self.form.length is None:
            return iter(range(len(tapes[0]) if tapes else 2**63 - 1))
        return iter(range(self.form.length)[:: -1 if self.form.reverse else 1])


def _rules() -> Any:
    return imported("portops._loops.loop_rules")


def _stepper(loop: Loop) -> Callable[[Values], Values]:
    """Return the body as a function: on a GPU, one that runs as kernels."""
    backend = loop.site.backend
    holds_tape = any(getattr(each.op, "has_tape", False) for each in loop.body.equations)
    if backend.has_current_device and not holds_tape:
        return partial(TracedOp(loop.body).apply, backend)
    return partial(loop.body.evaluate, backend)


def _behind_the_test(loop: Loop) -> Sequence[int]:
    """Return the carries on which it depends when a loop stops."""
    cut = loop.narrowed((0,))
    return cut[2] if cut else range(loop.carries)


def _narrowed(loop: Loop, results: Positions) -> tuple[Loop, Any, Any] | tuple[()]:
    """Do the work of `Loop.narrowed`. It returns () for no change, since None is not cached."""
    body, form, first_carry = loop.body, loop.form, loop.constants
    kept = {at for at in results if at < loop.carries + loop.ys} | (
        {0} if form.is_tested else set()
    )
    pushes = form.pushes is not None and len(loop.results) - 1 in results
    entry = body.outputs[loop.carries + loop.ys :] if pushes else ()
    while True:
        read = TracedFunction([], [*picked(body.outputs, kept), *entry]).inputs_read()
        carries = {at for at in range(loop.carries) if body.inputs[first_carry + at] in read}
        if carries <= kept:
            break
        kept |= carries
    read.update(body.inputs[first_carry + at] for at in kept if at < loop.carries)
    *groups, popped = loop.grouped(range(len(body.inputs)))
    groups = [[at for at in group if body.inputs[at] in read] for group in groups]
    inputs, outputs = [at for group in groups for at in group], sorted(kept)
    arguments = [*inputs, *[len(loop.arguments) - 1] * (form.pops is not None)]
    given = [*outputs, *[len(loop.results) - 1] * pushes]
    if (len(arguments), len(given)) == (len(loop.arguments), len(loop.results)):
        return ()
    smaller = TracedFunction(
        picked(body.inputs, [*inputs, *popped]), [*picked(body.outputs, outputs), *entry]
    )
    form = form._replace(pushes=form.pushes if pushes else None)
    return shared(Loop, loop.site, (form, *map(len, groups)), smaller), arguments, given
