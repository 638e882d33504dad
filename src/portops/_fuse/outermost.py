"""A fused function outside any transform, where it becomes one program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from portops._core.backend import Backend, is_array
from portops._core.config import override
from portops._core.contents import owner_of
from portops._core.plan import Run
from portops._core.tree import Structure, flatten, paths
from portops._core.warn import Warner, frames_to_caller
from portops._debug.checks import unchecked
from portops._debug.held import same_values
from portops._fuse.compile import after_fault, load, program_for, record_on_device, target_for
from portops._traced.as_op import op_of
from portops._traced.places import SCALARS
from portops._traced.record import Closure
from portops._traced.surroundings import Surroundings
from portops._traced.tracings import MISSED, Kept, Subject, Tracings, as_calls_of
from portops._traced.watch import Change, Watch, fingerprints, watch
from portops._transforms.boundary import read_all
from portops._transforms.traps import check_escapes, holds_stranded

# After this many traces that went stale, the function's equations are looked up before it is
# compiled. That makes tracing cheaper, and a call dearer.
_RESTLESS = 3


def _missed(*values: Any) -> Any:
    return MISSED


class OutermostTracings(Tracings):
    """What the function raises while it is traced is the caller's, and its traps are warned of."""

    def __init__(
        self, backend: Backend, subject: Subject, warner: Warner, unfused: Run, *, converts: bool
    ) -> None:
        super().__init__(backend, subject, converts=converts)
        self._warner, self._unfused = warner, unfused
        self._stale = 0
        #: The `id` of each array around it that it has been seen to overwrite.
        self._buffers: set[int] = set()

    def trace(self, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
        if (cause := self.drop_stale(arguments)) is not None:
            self._stale += 1
            self.subject.retraced(cause)
        closure, changed = self._record(arguments, values)
        if self._stale >= _RESTLESS and not closure.draws_inside_op:
            run = as_calls_of(op_of(closure), closure)
        else:
            run = self._compiled(closure, values)
            closure.function.forget_rules()  # it is kept only for `check`
        self.keep(Kept(changed, closure, run))
        return run(*values)

    def check(self, arguments: Sequence[Any]) -> None:
        values = read_all(arguments) if self.converts else arguments
        self.drop_stale(arguments)
        kept = [x.closure for x in self.kept if not (x.changed and x.changed(arguments))]
        generators = self.subject.surroundings(arguments).random_states()
        with override(debug=False):
            fresh, changed = self._record(arguments, values)
        generators.restore()  # the run that gives the result comes next
        if (used := next((each for each in kept if each.holds(values)), None)) is None:
            self.keep(Kept(changed, fresh, _missed))  # a call without `debug` will compile it
        elif not _give_the_same(used, fresh, values):
            *_, caller = frames_to_caller()
            raise RuntimeError(
                "portops: the trace of the fused function called at "
                f"{caller.f_code.co_filename}:{caller.f_lineno} no longer gives what the function "
                "gives, so something that tracing fixed has changed; pass that as an argument"
            )

    def _record(
        self, arguments: Sequence[Any], values: Sequence[Any]
    ) -> tuple[Closure, Watch | None]:
        """Trace the function. Return that with its `Watch`, if anything could change."""
        before = self.subject.surroundings(arguments)
        generators, contents = before.random_states(), fingerprints(before)
        closure = record_on_device(self.backend, self.subject.function, values, given=arguments)
        if closure.captures_box:
            raise TypeError("the function uses a value that another transform is tracing")
        after = self.subject.surroundings(arguments)
        self._warn_of_traps(closure, after)
        if generator := generators.drawn_from():
            self._warner.warn(
                "draw",
                f"the fused function draws from {generator}, so it is traced again at every "
                "call; draw with portops.random, or pass the numbers as an argument",
            )
            return closure, _always(Change(generator))
        if overwritten := {at for at, now in fingerprints(before).items() if now != contents[at]}:
            self._buffers |= overwritten
            return closure, _always(Change("an array that it overwrites"))
        return closure, watch(after, skip=self._only_read_by_ops(closure, after))

    def _only_read_by_ops(self, closure: Closure, surroundings: Surroundings) -> set[int]:
        """Return the `id` of each array that seems to be live, so that refilling it is free."""
        arrays = [place.value for place in surroundings.arrays]
        if not closure.owners_read(private=False) <= set(map(id, map(owner_of, arrays))):
            return set()  # the function has made an array, perhaps from those
        read = closure.owners_read()
        return {id(array) for array in arrays if id(owner_of(array)) in read} - self._buffers

    def _warn_of_traps(self, closure: Closure, surroundings: Surroundings) -> None:
        for at in closure.lost_writes:
            self.subject.lost(at)
        check_escapes(self._warner, "fuse", closure.fixed.values())
        for place, held in surroundings.holders():
            if place in surroundings.instances and holds_stranded(held):
                self._warner.warn(
                    "escape",
                    f"the fused function stores a traced array in an attribute of {place.label}, "
                    "which will never hold a value; return it instead",
                )

    def _compiled(self, closure: Closure, values: Sequence[Any]) -> Run:
        try:
            target = target_for(self.backend)
            assert target is not None
            run = load(program_for(closure, target, values), closure, values, _missed)
        except Exception as error:
            return after_fault(error, id(self._warner), "a fused function", self._unfused)
        if not closure.relied_on:
            return run
        return lambda *values: run(*values) if closure.contents_hold() else MISSED


def _always(change: Change) -> Watch:
    return lambda arguments: change


def _give_the_same(first: Closure, second: Closure, values: Sequence[Any]) -> bool:
    def results(closure: Closure) -> tuple[list[Any], Structure]:
        # Both get the same key for each draw, and the generators are left alone.
        inputs = closure.function.inputs
        given = (*[values[at] for at in closure.positions], *closure.captured)
        keys = map(float, range(len(inputs) - len(given)))
        return flatten(
            closure.finish(closure.function.evaluate_bodies(closure.backend, (*given, *keys)))
        )

    def same(one: Any, other: Any) -> bool:
        if is_array(one) and is_array(other):
            return same_values(first.backend, one, other)
        return not isinstance(one, SCALARS) or (type(one), repr(one)) == (type(other), repr(other))

    (old, old_tree), (new, new_tree) = map(unchecked(results, tuple(values)), (first, second))
    same_tree = list(paths(old_tree, "")) == list(paths(new_tree, ""))
    return same_tree and all(map(same, old, new))
