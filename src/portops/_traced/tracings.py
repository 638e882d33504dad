"""The traces of one Python function for one signature, each kept for as long as it holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from portops._core.backend import Backend
from portops._core.contents import owner_of
from portops._core.keys import is_constant
from portops._core.operation import Operation
from portops._core.plan import Run
from portops._traced.effects import Snapshot, holders
from portops._traced.places import is_plain
from portops._traced.record import Closure, Staged, is_input, record
from portops._traced.surroundings import Surroundings
from portops._traced.unrolling import warn_if_long
from portops._traced.watch import Watch, fingerprints, is_compared_whole, watch
from portops._transforms.boundary import read_all
from portops._transforms.traps import tracers_inside

# Traces kept for one signature. They differ in layouts, flags, or what they observed of floats.
_MAX_TRACES = 16


class Subject(NamedTuple):
    """The function to trace, of a flat list of arguments, and what warnings about it need."""

    function: Callable[..., Any]
    #: What leads to all the code that it runs.
    roots: Sequence[Any]
    names: Sequence[str] = ()
    #: Is told what has changed, each time that makes it be traced again.
    retraced: Callable[[str], None] = lambda cause: None
    #: Is given the position of an argument that it wrote to and did not return.
    lost: Callable[[int], None] = lambda at: None

    def surroundings(self, arguments: Sequence[Any], *roots: Any) -> Surroundings:
        """Return what it can read now, through the objects among its arguments too."""
        objects = {
            at: (name, value)
            for at, (name, value) in enumerate(zip(self.names, arguments, strict=False))
            if not (is_input(value) or is_plain(value))
        }
        return Surroundings(*self.roots, *roots, arguments=objects)


class Kept(NamedTuple):
    """A trace. `run` returns `MISSED` for arguments that it does not hold for."""

    changed: Watch | None
    closure: Closure
    run: Run


MISSED = object()


def as_calls_of(op: Operation, closure: Closure) -> Run:
    """Return a `Kept.run` that applies `op`, which is the closure's function."""

    def run(*values: Any) -> Any:
        if not closure.holds(values):
            return MISSED
        return closure.finish(op.apply(closure.backend, closure.inputs_for(values)))

    return run


class Tracings:
    """Runs a function by the first of its traces that holds, or else traces it again."""

    def __init__(self, backend: Backend, subject: Subject, *, converts: bool) -> None:
        """`converts` says that ops cannot take the arguments as they come."""
        self.backend, self.subject, self.converts = backend, subject, converts
        self.kept: list[Kept] = []
        self._floats: dict[int, float] = {}

    def call(self, arguments: Sequence[Any]) -> Any:
        """Return what the function gives."""
        values = read_all(arguments) if self.converts else arguments
        for changed, _, run in self.kept:
            if (changed is None or changed(arguments) is None) and (
                out := run(*values)
            ) is not MISSED:
                return out
        return self.trace(arguments, values)

    def trace(self, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
        """Return the function's results from a new trace, and keep that if it may serve again."""
        raise NotImplementedError

    def check(self, arguments: Sequence[Any]) -> None:
        """Raise if the trace that a call would use no longer gives what the function does."""

    def drop_stale(self, arguments: Sequence[Any]) -> str | None:
        """Forget the traces that will not hold again. Return what ended the newest, if it has."""
        changes = [each.changed and each.changed(arguments) for each in self.kept]
        floats = {at: value for at, value in enumerate(arguments) if type(value) is float}
        if self.kept and not changes[0] and self.kept[0].closure.guards and self.subject.names:
            for at in [at for at, value in floats.items() if value != self._floats.get(at)][:1]:
                self.subject.retraced(f"the value of {self.subject.names[at]}, which it looks at,")
        self._floats = floats
        pairs = zip(self.kept, changes, strict=True)
        self.kept = [each for each, change in pairs if not change or change.may_recur]
        return changes[0].label if changes and changes[0] else None

    def keep(self, kept: Kept) -> None:
        """Have later calls try this trace first."""
        self.kept = [kept, *self.kept[: _MAX_TRACES - 1]]


class InnerTracings(Tracings):
    """The traces of a fused function that is called under a transform.

    There it must do all that it would op by op. If a trace cannot, `call` returns NotImplemented.
    """

    def __init__(
        self,
        backend: Backend,
        subject: Subject,
        op_of: Callable[[Closure], Operation],
        *,
        converts: bool,
    ) -> None:
        super().__init__(backend, subject, converts=converts)
        self._op_of, self._traceable = op_of, True

    def trace(self, arguments: Sequence[Any], values: Sequence[Any]) -> Any:
        if not self._traceable:
            return NotImplemented
        self.drop_stale(arguments)
        before = self.subject.surroundings(arguments)
        generators, contents = before.random_states(), fingerprints(before)
        snapshot = Snapshot(before)
        if closure := None if before.is_unpredictable else self._record(arguments, values):
            op = self._op_of(closure)
            after = self.subject.surroundings(arguments, op)
            if _stands_for_the_function(closure, after) and not generators.drawn_from():
                if self.subject.names:  # portops' own functions have none
                    warn_if_long(self.subject.roots[0], closure)
                for at in closure.lost_writes:
                    self.subject.lost(at)
                changed = snapshot.first_change(lambda: self.subject.surroundings(arguments))
                if (
                    _can_be_kept(closure, after)
                    and contents == fingerprints(before)
                    and not changed
                ):
                    self.keep(Kept(watch(after), closure, as_calls_of(op, closure)))
                return closure.finish(op.apply(self.backend, closure.inputs_for(values)))
        generators.restore()
        snapshot.restore(_holds_staged)
        self._traceable = False
        return NotImplemented

    def _record(self, arguments: Sequence[Any], values: Sequence[Any]) -> Closure | None:
        try:
            return record(self.backend, self.subject.function, values, given=arguments)
        except Exception:  # if it is a real error, the function raises it again, op by op
            return None


def _holds_staged(value: Any) -> bool:
    return any(isinstance(tracer._value, Staged) for tracer in tracers_inside(value))


def _stands_for_the_function(closure: Closure, surroundings: Surroundings) -> bool:
    """Tell whether calling the closure does all that the function did."""
    plain = all(type(each) is float or is_constant(each) for each in closure.fixed.values())
    if not plain or closure.draws_inside_op or closure.lacked_a_value:
        return False
    return not any(_holds_staged(held) for _, held in holders(surroundings))


def _can_be_kept(closure: Closure, surroundings: Surroundings) -> bool:
    """Tell whether a later call can be trusted to find out if the trace is stale."""
    if surroundings.is_partial or closure.captures_box:
        return False
    # A large array is followed only if ops read it as it is, and the function derived no other.
    reached = {id(owner_of(each.value)) for each in surroundings.arrays}
    large = [x.value for x in surroundings.arrays if not is_compared_whole(x.value)]
    if any(map(surroundings.is_computed_with, large)):
        return False
    return not large or set(map(id, map(owner_of, large))) <= closure.owners_read() <= reached
