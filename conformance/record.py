"""The format of a conformance record: what is true of one op, as data.

Each module in ``conformance/records`` has a list ``RECORDS``; `representative.py` is the model. ::

    pytest conformance --op sqrt            # one op; or a topic: --op representative
    python -m conformance.accuracy sqrt     # its worst errors over the whole domain

An elementwise op needs a scalar mpmath function and one interval for each argument. Its
samples (broadcasting, 0-d, empty, Python numbers) and its accuracy sweep follow from those::

    Elementwise("sqrt", mp.sqrt, [(0, inf)], dtypes="real complex", cases=[
        Call([0.0, 4.0]).gives(value=[0, 2], grad=[inf, 0.25]),
        Call(np.arange(2)).raises(TypeError, "floating"),
    ])

Any other op lists its samples, the most typical first, with 0-d and empty ones if it takes them::

    Record("sum", np.sum, [Call(Data(3, 4), axis=1), Call(Data(0, 2))], dtypes="real integer")
    Record("concat", np.concatenate, [Call([Data(2, 3), Data(1, 3)], axis=0)])
    Record("take", np.take, [Call(Data(5), np.array([0, 0, 3]))])
    Record("linalg.eigh", lambda a: ..., [Call(Data(3, 3))], call=lambda a: ...)
    Record("getitem", lambda x: x[::2], [Call(Data(5))], call=on_tracers(lambda x: x[::2]))
    Record("nonzero", np.nonzero, [Call([0, 1, 2])], data_dependent=True)
    Record("dropout", None, [Call(Data(3, 4), 0.5, rng=0)])

Arguments of a `Call`, by position or keyword, at any depth:

- `Data` is seeded random data in the dtype under test.
- A list of numbers is a floating-point array (complex if one is; boolean if all are bools).
  Write a tuple for a parameter such as a shape.
- A NumPy array keeps its kind: use one for indices and masks.
- Anything else is passed as it is.

Every floating-point array is differentiated, unless `wrt` or `order` says otherwise. Each sample
is checked against the reference and against numerical derivatives; then on each back end and
dtype, in odd memory layouts, under `fuse`, and under `vmap` against a loop. A random op takes
an int `rng`, may have no reference, and must give the same numbers on every back end.
"""

from __future__ import annotations

import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

import portops as po
from conformance import records
from portops.testing._probe import on_tracers as on_tracers  # for operators, indexing and writes

inf, nan = math.inf, math.nan

#: The dtypes that `Data` takes for each word of `Record.dtypes`. Floats also vary in precision.
KINDS = {"real": "float64", "complex": "complex128", "integer": "int32", "bool": "bool"}


class Data:
    """A random array of this shape, between `low` and `high`, passed through `then` if given.

    Real elements are well apart, so that there are no ties. Complex ones have both parts in the
    interval. `then` is a NumPy function: one that makes a matrix positive definite, say.
    """

    def __init__(self, *shape: int, low: float = -3, high: float = 3, then: Any = None) -> None:
        self.shape, self.low, self.high, self.then = shape, low, high, then

    def draw(self, dtype: str, rng: np.random.Generator) -> np.ndarray:
        if dtype == "bool":
            array = rng.random(self.shape) < 0.5
        elif np.dtype(dtype).kind in "iu":
            array = rng.integers(math.ceil(self.low), math.floor(self.high) + 1, self.shape)
        else:
            array = self._spread(rng) + (1j * self._spread(rng) if "complex" in dtype else 0)
        array = np.asarray(array, dtype)
        return array if self.then is None else np.asarray(self.then(array))

    def _spread(self, rng: np.random.Generator) -> np.ndarray:
        size = math.prod(self.shape)
        places = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
        return (self.low + (self.high - self.low) * places).reshape(self.shape)


class Call:
    """The arguments of one call."""

    def __init__(self, /, *args: Any, **params: Any) -> None:
        self.args, self.params = args, params

    def gives(self, value: Any = None, **expectations: Any) -> Edge:
        """State what this call returns; see `Edge`."""
        return Edge(self, value, **expectations)

    def raises(self, error: type[Exception], match: str = "") -> Failure:
        """State that this call fails, with a message that names the op and matches `match`."""
        return Failure(self, error, match)


@dataclass(frozen=True)
class Edge:
    """An input with known answers: right within 8 ULP, and exactly for 0, inf and NaN.

    They are checked plainly, under `fuse` and in forward mode. Several results are a tuple.
    """

    call: Call
    value: Any = None
    #: The gradient of ``sum(weights * op(...))`` for the argument `wrt`.
    grad: Any = None
    #: The gradient of the sum of that gradient.
    second: Any = None
    wrt: int | str = 0
    weights: Any = None
    #: The dtype of the lists in the call. By default, float64 and float32 in turn.
    dtype: str | None = None


@dataclass(frozen=True)
class Failure:
    call: Call
    error: type[Exception]
    match: str


@dataclass(frozen=True)
class Exact:
    """A reference that takes and returns object arrays of mpmath numbers.

    Derivatives are then checked against it too. `each` makes such a function of a scalar one.
    """

    function: Callable[..., Any]


def each(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Return `function` applied to each element of broadcast object arrays."""
    return np.vectorize(function, otypes=[object])


@dataclass(eq=False)
class Record:
    """What is true of one op. An op may have several records, told apart by `variant`."""

    #: Its name under ``po``, such as "linalg.solve".
    name: str
    #: An established library's function of NumPy arrays, or an `Exact`. It takes the samples.
    reference: Callable[..., Any] | Exact | None
    samples: Sequence[Call]
    _: KW_ONLY
    #: Made by `Call.gives` and `Call.raises`.
    cases: Sequence[Edge | Failure] = ()
    #: Words from `KINDS`.
    dtypes: str = "real"
    #: What to call instead of the op itself: to fix the signs of eigenvectors, say.
    call: Callable[..., Any] | None = None
    variant: str = ""
    #: The highest derivative that it has. Integer and boolean results need not say.
    order: int = 2
    #: The positions and keywords that it is differentiable in, if not all.
    wrt: Sequence[int | str] | None = None
    #: Whether its result's shape depends on data: it may wait, and `fuse` and `vmap` refuse it.
    data_dependent: bool = False
    #: Reasons by library, such as "dask". There some call must raise an error that names the
    #: op, and the calls that do not must be right.
    unsupported: Mapping[str, str] = field(default_factory=dict)
    topic: str = field(default="", init=False)

    @property
    def label(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    @property
    def function(self) -> Callable[..., Any]:
        return self.call or functools.reduce(getattr, self.name.split("."), po)


class Elementwise(Record):
    """The record of an elementwise op.

    Parameters
    ----------
    formula
        A function of mpmath numbers (of ints, for integer data), or else a NumPy ufunc, which
        leaves the op out of the accuracy sweep. It takes the arrays only: fix any parameters
        in it and in `call`.
    domain
        ``(low, high)`` for each argument, over all of which the sweep runs.
    typical
        Such intervals for the samples; by default, the domain's part near 0. Avoid poles.
    near
        Points around which the sweep looks closely: zeros, poles, seams between formulas.
    derivatives
        ``(first, second)`` as mpmath functions, for a unary op whose `formula` is too slow or
        too flat to differentiate numerically.
    misses
        Known shortfalls of the sweep, as ``{"value" | "first" | "second": (ulps, reason)}``.
        The accuracy table lists them.
    options
        The keywords of `Record`.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        domain: Sequence[tuple[float, float]] = ((-inf, inf),),
        *,
        typical: Sequence[tuple[float, float]] | None = None,
        near: Sequence[float] = (),
        derivatives: Sequence[Callable[..., Any]] | None = None,
        misses: Mapping[str, tuple[float, str]] | None = None,
        **options: Any,
    ) -> None:
        self.formula, self.domain, self.near = formula, domain, near
        self.derivatives, self.misses = derivatives, misses or {}
        self.typical = typical or [_near_zero(*interval) for interval in domain]

        def sample(*shapes: tuple[int, ...]) -> list[Data]:
            pairs = zip(shapes, self.typical, strict=False)
            return [Data(*shape, low=low, high=high) for shape, (low, high) in pairs]

        shapes = [[(3, 4)] * 3, [()] * 3, [(0, 2)] * 3]
        samples = [Call(*sample(*each)) for each in shapes]
        if len(domain) > 1:
            samples.append(Call(*sample((3, 1), (2,), (2, 1, 1))))
            if "real" in options.get("dtypes", "real"):
                low, high = self.typical[-1]
                samples.append(Call(*sample((5,), (5,), (5,))[:-1], Number(low, high)))
        reference = formula if isinstance(formula, np.ufunc) else Exact(each(formula))
        super().__init__(name, reference, samples, **options)


class Number(Data):
    """A Python number between `low` and `high`, of the kind under test."""

    def __init__(self, low: float = -3, high: float = 3) -> None:
        super().__init__(low=low, high=high)

    def draw(self, dtype: str, rng: np.random.Generator) -> Any:
        number = super().draw(dtype, rng)
        # Every precision must see the same number.
        return (np.round(number * 64) / 64 if number.dtype.kind in "fc" else number).item()


def _near_zero(low: float, high: float) -> tuple[float, float]:
    low, high = max(low, min(high - 4, -3)), min(high, max(low + 4, 3))
    margin = (high - low) / 20
    return low + margin, high - margin


def realize(value: Any, dtype: str, rng: np.random.Generator, lists: str = "float64") -> Any:
    """Return the arguments of a `Call` with NumPy arrays for `Data` and for lists of numbers."""
    if isinstance(value, Data):
        return value.draw(dtype, rng)
    if isinstance(value, dict):
        return {key: realize(item, dtype, rng, lists) for key, item in value.items()}
    if type(value) is list and _holds_numbers(value):
        array = np.array(value)
        own = array.dtype.kind in "bc" or np.dtype(lists).kind == "b"
        return array if own else np.array(value, lists)
    if type(value) in (list, tuple):
        return type(value)(realize(item, dtype, rng, lists) for item in value)
    return value


def _holds_numbers(value: Any) -> bool:
    if type(value) is list:
        return all(map(_holds_numbers, value))
    return isinstance(value, (int, float, complex, np.number))


@functools.cache
def all_records() -> list[Record]:
    """Return the records of every topic."""
    found = []
    for topic in pkgutil.iter_modules(records.__path__):
        module = importlib.import_module(f"{records.__name__}.{topic.name}")
        for record in getattr(module, "RECORDS", ()):
            record.topic = topic.name
            found.append(record)
    return found


def select(names: Sequence[str]) -> list[Record]:
    """Return the records of these ops and topics; all of them if none is named."""
    keys = {record: {record.name, record.label, record.topic} for record in all_records()}
    if unknown := set(names).difference(*keys.values()):
        raise ValueError(f"there is no record or topic named {', '.join(sorted(unknown))}")
    return [record for record in keys if not names or keys[record] & set(names)]
