"""Trace a user's body, and see to it that its carry keeps its structure, shapes and dtypes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from portops._core.backend import is_array, is_scalar
from portops._core.draws import drawing_for_each
from portops._core.dtypes import DType, Spec
from portops._core.results import wrap
from portops._loops.bodies import Body, Site, parts, spec_of
from portops._loops.trees import Tree, as_array, check_alike, default_dtype, number_like
from portops._traced.function import TracedFunction

#: ``step(carry, extras)`` gives the new carry, and a function from that to the other outputs.
UsersStep = Callable[[Any, list[Any]], tuple[Any, Callable[[Any], Sequence[Any]]]]

_WIDENING = (bool, int, float, complex)
_STAYS = "each step must return a carry like the one that it got"
_LIKE_UNKNOWNS = "f must return values like those that it got"


def _rank(number: Any) -> int:
    return _WIDENING.index(type(number) if type(number) in _WIDENING else float)


class Carried:
    """A user's step as a traced `body`, and the arrays that are its `first` carry.

    The body's inputs are those, a count of the steps, and `extras`. Its outputs start with the
    carry and the count, which makes each step's random draws its own.
    """

    def __init__(
        self,
        caller: str,
        site: Site,
        init: Tree,
        step: UsersStep,
        extras: Sequence[Any],
        *,
        is_equation: bool = False,
    ) -> None:
        """An equation must be one function, so each of its steps gets the same random numbers."""
        self._draws = nullcontext if is_equation else drawing_for_each
        self._rule = _LIKE_UNKNOWNS if is_equation else _STAYS
        self._caller, self._site, self._init = caller, site, init
        self._step, self._extras = step, extras
        self._count = site.scalar(site.xp.int32)
        self._numbers = [at for at, leaf in enumerate(init.leaves) if is_scalar(leaf)]
        dtypes = self._guess()
        try:
            self.body = self._trace(dtypes)
            is_sure = self._is_sure(dtypes)
        except TypeError:
            if not self._numbers or (found := self._by_trial(dtypes)) == dtypes:
                raise
            self.body, dtypes, is_sure = self._trace(found), found, True
        if not is_sure and (found := self._by_trial(dtypes)) != dtypes:
            self.body, dtypes = self._trace(found), found
        self.first = [as_array(site, x, dtypes.get(at)) for at, x in enumerate(init.leaves)]
        self.first.append(site.zeros(self._count))

    def _kind(self, dtype: DType) -> str:
        return self._site.backend.dtypes[dtype].kind

    def _default(self, number: Any) -> DType:
        return default_dtype(self._site, number)

    def _guess(self) -> dict[int, DType]:
        """Give each Python float the dtype of a floating-point array beside it."""
        arrays = [x for x in (*self._init.leaves, *self._extras) if not is_scalar(x)]
        floats = [x.dtype for x in arrays if self._kind(x.dtype) == "real"]
        guess = {at: self._default(self._init.leaves[at]) for at in self._numbers}
        return {
            at: floats[0] if floats and self._kind(x) == "real" else x for at, x in guess.items()
        }

    def _is_sure(self, dtypes: dict[int, DType]) -> bool:
        """Tell whether the numbers could have taken no other dtypes from the body."""
        function = self.body.function
        start = len(self.body.captured)
        own = {function.inputs[start + at] for at in (*self._numbers, len(self._init.leaves))}
        for at, dtype in dtypes.items():
            needed = TracedFunction([], [function.outputs[at]])
            met = {x.dtype for x in needed.inputs_read() - own if x.dtype is not None}
            met.update(x.dtype for each in needed.equations for x in each.results if x and x.dtype)
            alike = {each for each in met if self._kind(each) == self._kind(dtype)}
            from_others = any(x.dtype == dtype for x in needed.inputs_read() - own)
            if alike - {dtype} or not (
                from_others or dtype == self._default(self._init.leaves[at])
            ):
                return False
        return True

    def _by_trial(self, guess: dict[int, DType]) -> dict[int, DType]:
        """Return the dtypes that the body gives the numbers when it is handed them as numbers."""
        leaves, found = self._init.leaves, dict[int, DType]()
        numbers = {at: leaves[at] for at in self._numbers}

        def trial(*boxes: Any) -> list[Any]:
            state, extras = parts(boxes, len(leaves))
            carry = self._step(self._init.holding(map(wrap, state)), extras)[0]
            new = self._init.leaves_of(
                self._caller, Tree.of(self._caller, self._init.root, carry), self._rule
            )
            found.update({at: new[at].dtype for at in self._numbers if is_array(new[at])})
            for at in self._numbers:
                if is_scalar(new[at]) and _rank(new[at]) > _rank(numbers[at]):
                    numbers[at] = new[at] if type(new[at]) in _WIDENING else 1.0
            return []

        for _ in range(len(numbers) + 1):  # one number may take its dtype from another
            before = dict(found), list(map(_rank, numbers.values()))
            likes = [
                Spec((), found[at]) if at in found else numbers.get(at, x)
                for at, x in enumerate(leaves)
            ]
            try:
                self._site.trace(trial, [*likes, *self._extras], users=self._caller)
            except (TypeError, AttributeError):  # the body needs arrays
                return guess | found
            if len(found) == len(numbers) or before == (found, list(map(_rank, numbers.values()))):
                break
        return {at: found[at] if at in found else self._default(x) for at, x in numbers.items()}

    def _trace(self, dtypes: dict[int, DType]) -> Body:
        caller, site, init = self._caller, self._site, self._init

        def body(*boxes: Any) -> list[Any]:
            state, (count,), extras = parts(boxes, len(init.leaves), 1)
            with self._draws(count):
                carry, finish = self._step(init.traced(state), extras)
                new = init.leaves_of(caller, Tree.of(caller, init.root, carry), self._rule)
                new = [number_like(site, *pair) for pair in zip(new, state, strict=True)]
                check_alike(caller, self._rule, init.names, state, new)
                return [*new, site.xp.add(count, 1), *finish(init.traced(new))]

        likes = [
            Spec((), dtypes[at]) if at in dtypes else spec_of(as_array(site, x))
            for at, x in enumerate(init.leaves)
        ]
        return site.trace(body, [*likes, self._count, *self._extras], users=caller)
