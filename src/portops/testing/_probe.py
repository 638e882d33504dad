"""A call, or one of its derivatives, as a function from a flat list of arrays to another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

import numpy as np

from portops._core.backend import is_array
from portops._core.config import override
from portops._core.derivatives import ModeNotOfferedError
from portops._core.dtypes import Array
from portops._core.tree import flatten
from portops._transforms.forward import jvp
from portops._transforms.reverse import vjp
from portops.testing._compare import MismatchError, is_floating


def random_like(array: Array, rng: np.random.Generator) -> Array:
    """Return numbers of size about 1 and either sign, which every floating dtype holds exactly."""
    parts = rng.choice([-1, 1], (2, *array.shape)) * rng.integers(64, 192, (2, *array.shape)) / 128
    return np.asarray(parts[0] + 1j * parts[1] if array.dtype.kind == "c" else parts[0])


def arrays_in(tree: Any) -> list[Array]:
    """Return the arrays among the leaves of `tree`."""
    return [leaf for leaf in flatten(tree)[0] if is_array(leaf)]


def on_tracers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` see tracers even in a plain call."""

    @wraps(function, updated=())
    def traced(*args: Any, **params: Any) -> Any:
        return jvp(lambda a, p: function(*a, **p), (args, params), (None, None))[0]

    return traced


@dataclass(frozen=True)
class Probe:
    """``function(*inputs)``, with names for all that a failure may have to mention."""

    function: Callable[..., list[Array]]
    inputs: tuple[Array, ...]  # NumPy arrays, the floating ones in double precision
    names: tuple[str, ...]
    #: Which inputs its derivatives are taken in.
    moving: tuple[int, ...]
    #: The derivatives already taken, outermost first: "JVP" or "VJP".
    modes: tuple[str, ...] = ()
    #: Which inputs are the tangents and cotangents of those.
    seeds: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return " of the ".join(self.modes) or "value"

    @property
    def arguments(self) -> str:
        return ", ".join(self.names[at] for at in self.moving)

    def describe(self, index: int) -> str:
        """Name one of the results."""
        if self.modes[:1] == ("VJP",):
            return f"the {self.label} for argument {self.names[self.moving[index]]}"
        which = f" (result {index})" if index else ""
        arguments = self.arguments if self.modes else ", ".join(self.names)
        return f"the {self.label}{which} for argument {arguments}"

    def call(self, *arrays: Array) -> list[Array]:
        """Call the function, and say which derivative it was if it raises."""
        try:
            return self.function(*arrays)
        except Exception as error:
            what = f"the {self.label} for argument {self.arguments or ', '.join(self.names)}"
            raise MismatchError(f"{what} raised {type(error).__name__}: {error}") from error

    def under(self, transform: Callable[[Any], Any]) -> Probe:
        """Return this probe with its function wrapped, by `fuse` say."""
        return replace(self, function=transform(self.function))

    def on_host(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the results on unfused NumPy."""
        with override(jit=False):
            return [np.asarray(each) for each in self.call(*map(np.array, inputs))]

    @cached_property
    def outputs(self) -> list[Array]:
        return self.on_host(self.inputs)

    @cached_property
    def floating(self) -> list[int]:
        """Which results have derivatives."""
        return [at for at, output in enumerate(self.outputs) if is_floating(output)]

    def _of_moving(self, arrays: Sequence[Array]) -> Callable[..., list[Array]]:
        def function(*moved: Array) -> list[Array]:
            given = dict(zip(self.moving, moved, strict=True))
            results = self.function(*[given.get(at, each) for at, each in enumerate(fixed)])
            return [results[at] for at in floating]

        fixed, floating = arrays[: len(self.inputs)], self.floating
        return function

    def _derived(self, mode: str, function: Any, seeds: Sequence[Array], name: str) -> Probe:
        self.floating  # noqa: B018 - computed now, outside any transform
        count = len(self.inputs)
        return replace(
            self,
            function=function,
            inputs=(*self.inputs, *seeds),
            names=(*self.names, *[name] * len(seeds)),
            modes=(mode, *self.modes),
            seeds=(*self.seeds, *range(count, count + len(seeds))),
        )

    def forward(self, tangents: Sequence[Array]) -> Probe:
        """Return the JVP, given a tangent for each moving input."""

        def function(*arrays: Array) -> list[Array]:
            primals = [arrays[at] for at in self.moving]
            return jvp(self._of_moving(arrays), primals, arrays[len(self.inputs) :])[1]

        return self._derived("JVP", function, tangents, "<tangent>")

    def reverse(self, cotangents: Sequence[Array]) -> Probe:
        """Return the VJP, given a cotangent for each floating result."""

        def function(*arrays: Array) -> list[Array]:
            _, pullback = vjp(self._of_moving(arrays), *[arrays[at] for at in self.moving])
            return list(pullback(list(arrays[len(self.inputs) :])))

        return self._derived("VJP", function, cotangents, "<cotangent>")

    def tangents(self, rng: np.random.Generator) -> list[Array]:
        return [random_like(self.inputs[at], rng) for at in self.moving]

    def cotangents(self, rng: np.random.Generator) -> list[Array]:
        return [random_like(self.outputs[at], rng) for at in self.floating]

    def _is_offered(self) -> bool:
        try:
            self.outputs  # noqa: B018
        except MismatchError as error:  # any other comes again, where it is checked
            return not isinstance(error.__cause__, ModeNotOfferedError)
        return True

    def with_derivatives(self, order: int, rng: np.random.Generator) -> Iterator[Probe]:
        """Yield this probe, then its derivatives up to `order` in every sequence of modes.

        Those are left out that a foreign routine in it has no rules for.
        """
        level = [self]
        yield self
        for _ in range(order if self.moving and self.floating else 0):
            level = [
                derivative
                for each in level
                for derivative in (
                    each.forward(each.tangents(rng)),
                    each.reverse(each.cotangents(rng)),
                )
                if derivative.modes == ("VJP",) or derivative._is_offered()
            ]
            yield from level
