"""What distributions share: their calls, location and scale, and what lies outside the support."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, ClassVar

from portops._core import Array, Namespace, broadcast_shapes, op
from portops._ops.stats.arguments import as_real
from portops._ops.validity import nan_unless


class Frozen:
    """A distribution with its parameters filled in, as in ``norm(1, 2).logpdf(x)``."""

    def __init__(self, family: Family, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._family, self._args, self._kwargs = family, args, kwargs

    def __getattr__(self, name: str) -> Callable[[Array], Array]:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._family, name)
        return lambda x: method(x, *self._args, **self._kwargs)


class Family:
    """A family of distributions. Calling it fills in the parameters."""

    name: ClassVar[str]

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        return Frozen(self, args, kwargs)

    def __repr__(self) -> str:
        return f"portops.stats.{self.name}"

    def __reduce__(self) -> str:
        return self.name


class Univariate(Family):
    """A family of distributions of one number.

    A subclass gives each function of the standard form, with no location or scale, under the
    public name with an underscore. These take ``(xp, z, *shapes)``, and need only be right inside
    the support and for valid parameters.
    """

    #: SciPy's names for the argument and the shape parameters, and then for those with defaults.
    _names: ClassVar[tuple[str, ...]]
    _defaults: ClassVar[dict[str, int]]
    #: The ends of the standard form's support.
    _support: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def cdf(self, *args: Any, **kwargs: Any) -> Array:
        """Return the probability of a value up to the first argument.

        Parameters
        ----------
        *args, **kwargs
            The point, and then the distribution's parameters, by position or by name.

        Examples
        --------
        >>> po.stats.norm.cdf([1, 3], loc=1, scale=2).round(4)
        array([0.5   , 0.8413])
        """
        return self._call("cdf", args, kwargs)

    def sf(self, *args: Any, **kwargs: Any) -> Array:
        """Return ``1 - cdf``, accurately where that is small.

        Parameters
        ----------
        *args, **kwargs
            The point, and then the distribution's parameters, by position or by name.

        Examples
        --------
        >>> print(f"{po.stats.norm.sf(10):.2e}")
        7.62e-24
        """
        return self._call("sf", args, kwargs)

    def logcdf(self, *args: Any, **kwargs: Any) -> Array:
        """Return ``log(cdf)``, also where `cdf` would round to 0 or 1.

        Parameters
        ----------
        *args, **kwargs
            The point, and then the distribution's parameters, by position or by name.

        Examples
        --------
        >>> po.stats.poisson.logcdf([0, 1], mu=1000).round(2)
        array([-1000.  ,  -993.09])
        """
        return self._call("logcdf", args, kwargs)

    def logsf(self, *args: Any, **kwargs: Any) -> Array:
        """Return ``log(sf)``, also where `sf` would round to 0 or 1.

        Parameters
        ----------
        *args, **kwargs
            The point, and then the distribution's parameters, by position or by name.

        Examples
        --------
        >>> po.stats.expon.logsf([2, 4000], scale=2)
        array([-1.e+00, -2.e+03])
        """
        return self._call("logsf", args, kwargs)

    @cached_property
    def _signature(self) -> Signature:
        defaults = dict.fromkeys(self._names, Parameter.empty) | self._defaults
        kind = Parameter.POSITIONAL_OR_KEYWORD
        return Signature([Parameter(name, kind, default=x) for name, x in defaults.items()])

    def _call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Array:
        name = f"stats.{self.name}.{method}"
        try:
            given = self._defaults | self._signature.bind(*args, **kwargs).arguments
            if missing := [label for label, value in given.items() if value is None]:
                raise TypeError(f"{missing[0]} must be a number or an array, got None")
        except TypeError as error:
            raise TypeError(f"{name}{self._signature}: {error}") from None
        x, *shapes = (given[label] for label in self._names)
        values = as_real(name, x, given["loc"], given.get("scale", 1), *shapes)
        try:
            broadcast_shapes(*{tuple(getattr(value, "shape", ())) for value in values})
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        return _distribution(self, method, *values)

    def _is_valid(self, xp: Namespace, *shapes: Array) -> list[Array]:
        """Return the conditions on the shape parameters."""
        return [shape > 0 for shape in shapes]

    def _outside(self, xp: Namespace, z: Array, *shapes: Array) -> tuple[Array, Array]:
        """Return where none of the probability is up to `z`, and where all of it is."""
        low, high = self._support
        return (z < low) | (z == -math.inf), (z > high) | (z == math.inf)

    def _probability(self, xp: Namespace, method: str, z: Array, *shapes: Array) -> Array:
        none, whole = (-math.inf, 0.0) if method.startswith("log") else (0.0, 1.0)
        first, last = (none, whole) if method.endswith("cdf") else (whole, none)
        below, above = self._outside(xp, z, *shapes)
        inside = getattr(self, f"_{method}")(xp, z, *shapes)
        return xp.where(below, first, xp.where(above, last, inside))

    def _evaluate(self, xp: Namespace, method: str, z: Array, scale: Array, *shapes: Array) -> Any:
        raise NotImplementedError


@op(composite=True, accepts="real floating", lift_scalars=True)
def _distribution(
    xp: Namespace,
    family: Univariate,
    method: str,
    x: Array,
    loc: Array,
    scale: Array,
    a: Array | None = None,
    b: Array | None = None,
    /,
) -> Array:
    shapes = [shape for shape in (a, b) if shape is not None]
    is_valid = scale > 0
    for condition in family._is_valid(xp, *shapes):
        is_valid = is_valid & condition
    result = family._evaluate(xp, method, (x - loc) / scale, scale, *shapes)
    return nan_unless(xp, is_valid, result)


class Continuous(Univariate):
    """A family with a density, which `loc` shifts and `scale` stretches."""

    _defaults: ClassVar = {"loc": 0, "scale": 1}
    _logpdf: Callable[..., Array]

    def logpdf(self, *args: Any, **kwargs: Any) -> Array:
        """Return the logarithm of the density, which is ``-inf`` outside the support.

        Parameters
        ----------
        *args, **kwargs
            The point, then any shape parameters, `loc` and `scale`, by position or by name.

        Examples
        --------
        >>> po.grad(lambda loc: po.stats.norm.logpdf([1, 2, 6], loc).sum())(2.0)
        array(3.)
        """
        return self._call("logpdf", args, kwargs)

    def pdf(self, *args: Any, **kwargs: Any) -> Array:
        """Return the density, which is 0 outside the support.

        Parameters
        ----------
        *args, **kwargs
            The point, then any shape parameters, `loc` and `scale`, by position or by name.

        Examples
        --------
        >>> po.stats.expon.pdf([-1, 0], scale=4).round(6)
        array([0.  , 0.25])
        """
        return self._call("pdf", args, kwargs)

    def _evaluate(self, xp: Namespace, method: str, z: Array, scale: Array, *shapes: Array) -> Any:
        if not method.endswith("pdf"):
            return self._probability(xp, method, z, *shapes)
        below, above = self._outside(xp, z, *shapes)
        log = xp.where(below | above, -math.inf, self._logpdf(xp, z, *shapes) - xp.log(scale))
        return log if method == "logpdf" else xp.exp(log)


class Discrete(Univariate):
    """A family of distributions of a count, which `loc` shifts."""

    _defaults: ClassVar = {"loc": 0}
    _logpmf: Callable[..., Array]
    _pmf: Callable[..., Array]

    def logpmf(self, *args: Any, **kwargs: Any) -> Array:
        """Return the logarithm of `pmf`. Its slope in a count is that of the formula.

        Parameters
        ----------
        *args, **kwargs
            The count, then the shape parameters and `loc`, by position or by name.

        Examples
        --------
        >>> po.grad(lambda p: po.stats.binom.logpmf(3, 4, p))(0.5)
        array(4.)
        """
        return self._call("logpmf", args, kwargs)

    def pmf(self, *args: Any, **kwargs: Any) -> Array:
        """Return the probability of the first argument, which is 0 unless that is whole.

        Parameters
        ----------
        *args, **kwargs
            The count, then the shape parameters and `loc`, by position or by name.

        Examples
        --------
        >>> po.stats.binom.pmf([2, 2.5], n=4, p=0.5).round(6)
        array([0.375, 0.   ])
        """
        return self._call("pmf", args, kwargs)

    def _is_impossible(self, xp: Namespace, k: Array, *shapes: Array) -> Array:
        return (k < 0) | (k > xp.floor(k)) | (k == math.inf)

    def _evaluate(self, xp: Namespace, method: str, z: Array, scale: Array, *shapes: Array) -> Any:
        if not method.endswith("pmf"):
            return self._probability(xp, method, xp.floor(z), *shapes)
        inside = getattr(self, f"_{method}")(xp, z, *shapes)
        none = -math.inf if method == "logpmf" else 0.0
        return xp.where(self._is_impossible(xp, z, *shapes), none, inside)
