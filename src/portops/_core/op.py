"""An op: a forward, the rules that are declared for it, and how it runs on plain arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
)

from portops._core.arguments import name_op_in, needs_promotion, promote
from portops._core.backend import Backend, is_array
from portops._core.cache import cached_property, definitions_changed
from portops._core.calls import plan_call, write_call
from portops._core.config import SETTINGS
from portops._core.derivatives import Derivatives
from portops._core.dtypes import ACCEPTED_KINDS, Accepts
from portops._core.hooks import hooks
from portops._core.namespace import OPS, Namespace, load_member
from portops._core.operation import Operation, Tier
from portops._core.pickling import by_name_or_value, by_public_name
from portops._core.plan import Plan, Run
from portops._core.results import map_outputs, run_traced, wrap
from portops._core.selection import Selection, refuse
from portops._core.shelter import imported
from portops._core.signature import Rule, Signature, Values, parameter_names
from portops._core.trace import Box, Trace
from portops._core.tracer import Tracer
from portops._core.tree import flatten, is_container

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

#: The reductions that a `Selection` takes along its own axis, by masking out the other elements...
_MASKED: tuple[str, ...] = ("sum", "prod", "mean", "var", "std", "any", "all")
#: ...and the ops that it takes along another axis, since they treat each line on its own.
_ALONG_LINES = (*_MASKED, "max", "min", "argmax", "argmin", "logsumexp", "linalg.vector_norm")
_ALONG_LINES += ("median", "softmax", "log_softmax", "normalize", "sort", "cumulative_sum")
_NAMED_ERRORS = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError)


class Options(TypedDict, total=False):
    """The keywords that every op decorator takes; `op` describes them."""

    name: str
    accepts: Accepts
    discrete: tuple[str, ...]
    composite: bool
    primitive: bool
    widen: bool
    lift_scalars: bool
    fusible: bool
    view: bool | Callable[..., bool]


class Op(Operation, Generic[P, R]):
    """A function of arrays with its derivative rules.

    Make one with `op`, `elementwise`, `reduction` or `linear_op`, and call it as a function. Its
    ``def...`` methods declare *rules*: functions whose parameters name what they need, out of
    ``xp``, ``out``, the op's own parameters and ``<parameter>_shape``.

    Parameters
    ----------
    forward, **options
        As for `op`, which is the way to make one.

    Attributes
    ----------
    name : str
        What errors and `explain` call it.

    Examples
    --------
    >>> isinstance(po.softmax, po.Op), po.linalg.solve.name
    (True, 'linalg.solve')
    """

    default_accepts: Accepts = "any"
    derivatives_type = Derivatives
    #: The positions of the parameters that enter the key by their type alone, if not arrays.
    keyed_by_type: tuple[int, ...] = ()
    #: Whether `vmap` calls it once for each member, if it is a primitive with no batching rule.
    is_looped_over = True
    #: Whether a container may stand for an array, if the op is a user's.
    takes_containers = True
    #: Its original class, once `__call__` has moved it to a subclass of its own.
    _first_class: type | None = None

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        tier = Tier.PRIMITIVE if options.get("primitive") else Tier.RULED
        super().__init__(
            options.get("name", forward.__name__),
            Tier.COMPOSITE if options.get("composite") else tier,
        )
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"{self.name}: unknown option {min(unknown)!r}")
        self.accepts = options.get("accepts", self.default_accepts)
        if self.accepts not in ACCEPTED_KINDS:
            known = list(ACCEPTED_KINDS)
            raise ValueError(f"{self.name}: accepts must be one of {known}, got {self.accepts!r}")
        self.forward = forward
        self.parameters = Signature(forward, self.name)
        self.kinds = ACCEPTED_KINDS[self.accepts]
        self.discrete = {self.parameters.slot(name) for name in options.get("discrete", ())}
        view = options.get("view", False)
        self.view = Rule(view, self.parameters, 0) if callable(view) else view
        self.shares_memory = view is True
        self.widen = options.get("widen", not self.view)
        self.lift_scalars = options.get("lift_scalars", False)
        self.fusible = options.get("fusible", not self.view)
        #: Where an array or a number must stand. Giving a parameter a rule adds it.
        self.operands = self._find_operands()
        #: Those of them that have no say in the result's dtype, so that NumPy scalars are numbers.
        self.weak_operands: set[int | slice] = set()
        #: The values that `normalize` looks at, beyond their shapes.
        self.checked: list[int | slice] = []
        self.derivatives = self.derivatives_type(self)
        self.check_rule: Rule | None = None
        self.batch_rule: Rule | None = None
        self.shape_rule: Rule | None = None
        self.expansion: Callable[..., Any] | None = None
        # The rest is declared by portops' own ops only.
        #: Whether no shape rule could tell the shape of a primitive's result.
        self.shape_depends_on_data = False
        #: By back end, a forward that suits it better. Unlike a stand-in, kernels may replace it.
        self.implementations: dict[str, Callable[..., Any]] = {}
        #: ``rule(graph, ...)`` gives a primitive's node in the compiler's graph.
        self.lowering: Rule | None = None
        #: ``rule(base, view, ...)`` gives the `aliasing.Link` of a view.
        self.link_rule: Rule | None = None
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, attribute, getattr(forward, attribute))

    def _find_operands(self) -> set[int]:
        """Return the parameters annotated as arrays, and the first if it has no annotation."""
        annotations = self.forward.__annotations__
        return {
            position
            for position, name in enumerate(self.parameters.names)
            if str(annotations.get(name, "" if position else "Array")).split(" |")[0] == "Array"
        }

    def takes_array_at(self, position: int) -> bool:
        """Tell whether a NumPy scalar here is an array, rather than a number."""
        is_operand = position in self.operands or not 0 < position < len(self.parameters.names)
        return is_operand and position not in self.weak_operands

    @cached_property
    def optional(self) -> set[int]:
        """The positions of the parameters that may be left out."""
        parameters = [self.__signature__.parameters[name] for name in self.parameters.names]
        return {at for at, each in enumerate(parameters) if each.default is not each.empty}

    @cached_property
    def __signature__(self) -> inspect.Signature:
        signature = inspect.signature(self.forward)
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def __dir__(self) -> list[str]:
        # The other attributes are how portops' own layers talk to an op, and may change.
        public = ("_", "def", "jvp", "name", "register", "vjp")
        return [x for x in super().__dir__() if x.startswith(public) and x != "default_accepts"]

    def __repr__(self) -> str:
        return f"<portops op {self.name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self  # so that `help` and `inspect` take it for a function

    def __reduce__(self) -> str | tuple[Any, ...]:
        if OPS.get(self.name) is self:
            return by_public_name(self, self.name) or (_builtin, (self.name,))
        blank = (object.__new__, (self._first_class or type(self),))
        return by_name_or_value(self, (*blank, self.__dict__))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # This runs once. Python finds `__call__` on the class, so each op needs a class of its own.
        kind = self._first_class or type(self)
        call = write_call(self)
        vars(call).update(vars(Op.__call__))  # the marks that `torch.compile` looks for
        members = {"__call__": call, "_first_class": kind, "__module__": kind.__module__}
        self.__class__, self.used = type(kind.__name__, (kind,), members), True
        return self(*args, **kwargs)

    def plan_call(self, given: Values) -> Plan:
        """Check a call, and return the plan for all that have its key."""
        if Selection in map(type, given):
            return Plan(self.on_selections)
        nested = [at for at, each in enumerate(given) if is_container(type(each))]
        if nested and self.takes_containers and not self.builtin:
            return Plan(self._looking_into(nested))
        return plan_call(self, given)

    def _looking_into(self, nested: list[int]) -> Run:
        """Return a function for calls with containers, whose contents the key does not settle."""
        plans: list[Plan] = []
        is_operand = not self.operands.isdisjoint(nested)

        def run(*values: Any) -> Any:
            leaves = flatten(tuple([values[at] for at in nested]))[0]
            has_arrays = is_operand and any(map(is_array, leaves))
            if has_arrays or any(isinstance(leaf, (Tracer, Box)) for leaf in leaves):
                return imported("portops._core.nested_arguments").on_leaves(self, values)
            plans[:] = plans or [plan_call(self, values)]  # they hold only parameters
            return plans[0].run(*values)

        return run

    def on_selections(self, *values: Any) -> Any:
        """Run a call in which ``x[mask]`` has a length that is not known."""
        x, named = values[0], dict(zip(self.parameters.names[1:], values[1:], strict=False))
        is_alone = type(x) is Selection and not any(map(is_array, named.values()))
        if not (self.builtin and is_alone and self.name in _ALONG_LINES):
            refuse()
        found = x.along_other_axes(lambda whole: self(whole, **named), named["axis"])
        if found is None and self.name not in _MASKED:
            refuse()
        return getattr(x, self.name)(**named) if found is None else found

    def normalize(self, backend: Backend, values: Values) -> Values:
        """Check the parameters, and return them as the forward and the rules will see them."""
        if self.check_rule is not None:
            shown = [wrap(each) if isinstance(each, Box) else each for each in values]
            self.check_rule((), backend.namespace, tuple(shown), None)
        return values

    def reword(self, error: Exception, given: Values) -> None:
        """Make the error from a call name this op, or raise a clearer one."""
        if isinstance(error, _NAMED_ERRORS) and Selection not in map(type, given):
            name_op_in(error, self, given)

    def new_plan(self, backend: Backend, values: Values) -> Plan:
        inlined = self.tier is Tier.COMPOSITE and backend.name not in self.stand_ins
        if inlined and SETTINGS.get().staging:  # what it creates and draws must be staged too
            return Plan(lambda *values: self._finished(run_traced(backend, self.evaluate, values)))
        return super().new_plan(backend, values)

    def plan_under(self, trace: Trace, backend: Backend, values: Values) -> Run | None:
        if self.tier is Tier.COMPOSITE and self.builtin and not self.view:
            return hooks.plan_composite(self, trace, backend, values)
        return super().plan_under(trace, backend, values)

    def narrowed(self, results: tuple[int, ...]) -> tuple[Op[..., Any], Any, Any] | None:
        """Return a cheaper op for just these results, if there is one.

        With it come the positions, among this op's, of its arguments and of its results.
        """
        return None

    def why_no_kernel(self) -> str:
        """Return what `explain` says of a primitive that has no lowering."""
        if self.builtin:
            return "kernels have no form of it"
        return "it is a primitive with no expansion"

    def may_compile(self, backend: Backend, values: Values) -> bool:
        if self.tier is Tier.PRIMITIVE:
            has_kernel = (self.lowering or self.expansion) and backend.name not in self.stand_ins
        else:
            has_kernel = self.own_function(backend) is None
        return bool(has_kernel) and super().may_compile(backend, values)

    def gains_when_small(self, backend: Backend, values: Values) -> bool:
        # For a built-in op, ``fusible=False`` only says that kernels gain nothing on large arrays.
        # An op that takes `rng` is not compiled whole, since each seed would be traced anew.
        allowed = self.fusible or (self.builtin and not isinstance(self.view, Rule))
        return allowed and "rng" not in self.parameters.names

    def own_function(self, backend: Backend) -> Callable[..., Any] | None:
        """Return what replaces the forward on a back end, if anything does."""
        return self.stand_ins.get(backend.name) or self.implementations.get(backend.name)

    def runner(self, backend: Backend, values: Values) -> Run:
        run = self._forward_for(backend, values)
        if self.is_foreign:
            return imported("portops._core.foreign").giving_own_arrays(self, backend, run)
        return run

    def _forward_for(self, backend: Backend, values: Values) -> Run:
        own = self.own_function(backend)
        # No rule covers the steps of a composite, so they are checked as a caller's would be.
        xp = backend.namespace if self.tier is Tier.COMPOSITE and not own else backend.eager
        if self.needs_compute(backend, values):
            return partial(self.compute, own or self.forward, xp)
        if self.parameters.keywords:
            return partial(self.parameters.call, own or self.forward, xp)
        return _given_xp(own or self.forward, xp)

    def needs_compute(self, backend: Backend, values: Values) -> bool:
        """Tell whether `compute` would do more than call the forward with these values."""
        return self.widen and needs_promotion(self, backend, values)

    def in_forward(self, backend: Backend) -> Callable[..., Any]:
        """Return what this op is in the `xp` of another's forward, on plain arrays."""
        self.used = True
        if self.tier is not Tier.PRIMITIVE:
            return self
        return _given_xp(self.own_function(backend) or self.forward, backend.eager)

    def evaluate(self, xp: Namespace, *values: Any) -> Any:
        return self.compute(self.forward, xp, *values)

    def compute(self, forward: Callable[..., Any], xp: Namespace, *values: Any) -> Any:
        """Call `forward` in 32 bits or more, and round once."""
        if not self.widen:
            return self.parameters.call(forward, xp, *values)
        values, narrow = promote(xp, self, values)
        out = self.parameters.call(forward, xp, *values)
        return out if narrow is None else map_outputs(partial(_round, xp, narrow), out)

    def sources(self) -> list[Any]:
        traced = self.expansion if self.tier is Tier.PRIMITIVE else self.forward
        rules = filter(None, (self.check_rule, self.batch_rule, self.shape_rule))
        return [traced, *[rule.function for rule in rules], *self.derivatives.functions()]

    def definition_changed(self) -> None:
        """Forget the plans and traces that may rest on this op's forward or rules.

        The methods that declare rules and stand-ins call this themselves. Call it if something
        else that the op's code reads has changed.

        Examples
        --------
        >>> gain = [2.0]
        >>> @po.elementwise
        ... def amplify(xp, x, /):
        ...     return gain[0] * x
        >>> amplify(np.ones(1))
        array([2.])
        >>> gain[0] = 3.0
        >>> amplify.definition_changed()
        >>> amplify(np.ones(1))
        array([3.])
        """
        if self.used:
            definitions_changed()

    def _rule(self, function: Callable[..., Any], given: int) -> Rule:
        rule = Rule(function, self.parameters, given)
        self.definition_changed()
        return rule

    def vjp(self, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Callable[[Any], tuple[Any, ...]]]:
        """Return the result, and the pullback from its cotangent to those of the arguments.

        ``pullback(g)`` has one entry for each positional argument: None for one that is not
        a floating-point array. It holds the arguments and the result by reference, so
        overwriting one of them changes what it returns.

        Parameters
        ----------
        *args
            The op's positional arguments, whose floating-point arrays are differentiated.
        **kwargs
            Its keyword arguments, which are held constant.

        Examples
        --------
        >>> y, pullback = po.multiply.vjp(np.array([1.0, 2.0]), 3.0)
        >>> pullback(np.array([1.0, 10.0]))
        (array([ 3., 30.]), None)
        """
        return hooks.vjp(self, args, kwargs)

    def jvp(self, primals: Any, tangents: Any, /, **params: Any) -> tuple[R, R]:
        """Return the result, and its derivative in the direction of `tangents`.

        Parameters
        ----------
        primals
            A tuple of the op's positional arguments.
        tangents
            A tuple with a tangent for each of them. None holds its argument constant.
        **params
            The op's keyword arguments.

        Examples
        --------
        >>> po.max.jvp((np.array([1.0, 3.0]),), (np.array([10.0, 20.0]),), axis=0)
        (array(3.), array(20.))
        """
        return hooks.jvp(self, primals, tangents, params)

    def defvjp(self, *names: str) -> Callable[[F], F]:
        """Return a decorator for ``rule(g, ...)``, which gives an argument's cotangent.

        `g` is the cotangent of the result. Write the plain transpose of the JVP: portops sums over
        broadcast axes, casts and conjugates. The rule may return None for zero.

        Parameters
        ----------
        *names
            The parameters that the rule is for. It runs once for each that is differentiated.

        Examples
        --------
        >>> @po.op
        ... def dot(xp, a, b, /):
        ...     return xp.sum(a * b)
        >>> @dot.defvjp("a")
        ... def _(g, b):  # so only b is kept for the backward pass
        ...     return g * b
        >>> po.grad(dot)(np.ones(2), np.array([3.0, 4.0]))
        array([3., 4.])
        """
        return partial(self.derivatives.add, self.derivatives.vjps, names)

    def defjvp(self, *names: str) -> Callable[[F], F]:
        """Return a decorator for ``rule(t, ...)``, which gives an argument's share of the tangent.

        `t` is the tangent of that argument. The result's tangent is the sum of the shares.

        Parameters
        ----------
        *names
            The parameters that the rule is for. It runs once for each that has a tangent.

        Examples
        --------
        >>> @po.op
        ... def length(xp, x, /):
        ...     return xp.sqrt(xp.sum(x * x))
        >>> @length.defjvp("x")
        ... def _(t, xp, x, out):
        ...     return xp.sum(t * x) / out
        >>> po.jvp(length, (np.array([3.0, 4.0]),), (np.array([1.0, 0.0]),))
        (array(5.), array(0.6))
        """
        return partial(self.derivatives.add, self.derivatives.jvps, names)

    def defsymmetric(self, *names: str) -> Callable[[F], F]:
        """Return a decorator for ``rule(t, ...)`` as both the VJP and the JVP.

        That is right where the Jacobian is symmetric. An elementwise op's is diagonal, so this
        serves where the chain rule should do something other than multiply by a partial
        derivative, such as select or divide.

        Parameters
        ----------
        *names
            The parameters that the rule is for.

        Examples
        --------
        >>> @po.op
        ... def mirror(xp, x, /):
        ...     return xp.flip(x)
        >>> @mirror.defsymmetric("x")
        ... def _(t):
        ...     return mirror(t)
        >>> po.jacobian(mirror)(np.zeros(2))
        array([[0., 1.],
               [1., 0.]])
        """
        return lambda rule: self.defvjp(*names)(self.defjvp(*names)(rule))

    def defconstant(self, *names: str) -> None:
        """Declare that the derivative in some arguments is zero wherever it exists.

        Parameters
        ----------
        *names
            The parameters that then need no rule.

        Examples
        --------
        >>> @po.elementwise
        ... def step(xp, x, /):
        ...     return xp.astype(x > 0, x.dtype)
        >>> step.defconstant("x")
        >>> po.grad(lambda x: x * step(x))(2.0)
        array(1.)
        """
        self.derivatives.constant.update(self.derivatives.declare(names))

    def defcheck(self, rule: F) -> F:
        """Declare ``rule(...)``, which raises for bad parameters, and return it.

        Parameters
        ----------
        rule
            Names the parameters that it checks. Of an array it may read the shape and the dtype,
            but not the elements. The op's name and its arrays are added to the error's message.

        Examples
        --------
        >>> @po.op
        ... def head(xp, x, /, count=1):
        ...     return x[:count]
        >>> @head.defcheck
        ... def _(x_shape, count):
        ...     if count > x_shape[0]:
        ...         raise ValueError(f"cannot take {count} rows")
        >>> head(np.ones(2), 3)
        Traceback (most recent call last):
        ValueError: head: cannot take 3 rows [x: float64 (2,)]
        """
        self.check_rule = self._rule(rule, 0)
        self.checked += self.check_rule.needs
        self.__class__ = self._first_class or type(self)  # its key must now hold those values
        return rule

    def defbatch(self, rule: F) -> F:
        """Declare ``rule(size, ...)``, by which `vmap` runs a primitive, and return it.

        Without this rule, `vmap` calls the primitive once for each member of the batch.

        Parameters
        ----------
        rule
            Gets the length of the batch, and then what it names. Each array comes with a new first
            axis, of length `size` if it is mapped and 1 if not. Each result must have one of
            length `size`.

        Examples
        --------
        >>> @po.op(primitive=True)
        ... def spread(xp, x, /):
        ...     return np.ptp(x, axis=-1)
        >>> @spread.defbatch
        ... def _(size, x):  # the forward takes any leading axes
        ...     return spread(x)
        >>> po.vmap(spread)(np.array([[1.0, 4.0], [2.0, 2.0]]))
        array([3., 0.])
        """
        self.batch_rule = self._rule(rule, 1)
        return rule

    def defshape(self, rule: F) -> F:
        """Declare ``rule(...)``, which gives the shapes of a primitive's results, and return it.

        Without this rule, `fuse` and the loops learn them by running the primitive on zeros.

        Parameters
        ----------
        rule
            Returns ``(shape, dtype)``, or for several results a list of such pairs.

        Examples
        --------
        >>> @po.op(primitive=True)
        ... def inverse(xp, a, /):
        ...     return np.linalg.inv(a)  # which raises for zeros
        >>> @inverse.defshape
        ... def _(a):
        ...     return a.shape, a.dtype
        >>> po.fuse(lambda a: inverse(2 * a))(np.ones((1, 1)))
        array([[0.5]])
        """
        self.shape_rule = self._rule(rule, 0)
        return rule

    def defexpansion(self, forward: F) -> F:
        """Declare how kernels compute an elementwise primitive, and return that function.

        Without it, the primitive runs between kernels.

        Parameters
        ----------
        forward
            The same function in other ops. It is called like the op's own forward, on real
            floating-point arrays of one dtype.

        Examples
        --------
        >>> @po.elementwise(primitive=True)
        ... def radians(xp, x, /):
        ...     return np.deg2rad(x)
        >>> @radians.defexpansion
        ... def _(xp, x, /):
        ...     return x * (xp.pi / 180)
        >>> len(po.explain(lambda x: radians(x + 1) + 1, np.ones(100), target="cuda").kernels)
        1
        """
        self.expansion = forward
        self.definition_changed()
        return forward

    def register(self, *backends: str) -> Callable[[F], F]:
        """Return a decorator for a function that stands in for the forward on some back ends.

        The function takes the op's arguments, and `xp` first if its first parameter has that
        name. The op's rules still apply, and under `fuse` the function runs between kernels.

        Parameters
        ----------
        *backends
            The names of array libraries, such as "numpy", "cupy", "torch", "jax" and "dask".

        Examples
        --------
        >>> @po.elementwise
        ... def degrees(xp, x, /):
        ...     return x * (180 / xp.pi)
        >>> degrees.register("numpy")(np.rad2deg)
        <ufunc 'rad2deg'>
        >>> degrees(np.array([np.pi]))
        array([180.])
        """
        if not backends or not all(isinstance(name, str) for name in backends):
            raise TypeError(f"{self.name}: name the back ends, as in register('numpy')")

        def add(function: F) -> F:
            self.stand_ins.update(dict.fromkeys(backends, _taking_xp(function)))
            self.definition_changed()
            return function

        return add

    def implement(self, *backends: str) -> Callable[[F], F]:
        """Like `register`, for portops' own function, which kernels are free to replace."""

        def add(function: F) -> F:
            self.implementations.update(dict.fromkeys(backends, _taking_xp(function)))
            return function

        return add


def _taking_xp(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if parameter_names(function)[:1] == ("xp",) else partial(_without_xp, function)


def _without_xp(function: Callable[..., Any], xp: Namespace, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _given_xp(forward: Callable[..., Any], xp: Namespace) -> Callable[..., Any]:
    ignores_xp = isinstance(forward, partial) and forward.func is _without_xp
    return forward.args[0] if ignores_xp else partial(forward, xp)  # type: ignore[attr-defined]


def _round(xp: Namespace, narrow: Any, result: Any) -> Any:
    """Round a float32 result to the 16-bit dtype `narrow`."""
    wide = hasattr(result, "dtype") and xp._info(result.dtype).name == "float32"
    return xp.astype(result, narrow) if wide else result


def _builtin(name: str) -> Op[..., Any]:
    load_member(name)
    return OPS[name]
