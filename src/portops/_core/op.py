"""An op: one forward, its rules, and the way a call finds its back end and its trace."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Concatenate, Generic, ParamSpec, TypedDict, TypeVar, Unpack

from portops._core import execute, hooks
from portops._core.arguments import inspect_arguments, name_op_in, promote
from portops._core.backend import Backend
from portops._core.derivatives import Derivatives
from portops._core.dtypes import ACCEPTED_KINDS, Accepts
from portops._core.execute import map_outputs
from portops._core.namespace import OPS, Namespace, load_extension
from portops._core.pickling import by_name_or_value
from portops._core.signature import Rule, Signature, Values, parameter_names
from portops._core.trace import ACTIVE, Box, stage
from portops._core.tracer import Tracer

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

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


class Op(Generic[P, R]):
    """A function of arrays with its derivative rules, as made by `op` and its kin."""

    default_accepts: Accepts = "any"
    derivatives_type = Derivatives

    def __init__(
        self, forward: Callable[Concatenate[Namespace, P], R], **options: Unpack[Options]
    ) -> None:
        self.name = options.get("name", forward.__name__)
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
        self.composite = options.get("composite", False)
        self.primitive = options.get("primitive", False)
        view = options.get("view", False)
        self.view = Rule(view, self.parameters, 0) if callable(view) else view
        self.widen = options.get("widen", not self.view)
        self.lift_scalars = options.get("lift_scalars", False)
        self.fusible = options.get("fusible", not self.view)
        #: Where an array or a number must stand. Giving a parameter a rule adds it.
        self.operands = self._find_operands()
        #: Those of them that have no say in the result's dtype, so that NumPy scalars are numbers.
        self.weak_operands: set[int | slice] = set()
        self.derivatives = self.derivatives_type(self)
        self.stand_ins: dict[str, Callable[..., Any]] = {}
        self.check_rule: Rule | None = None
        self.batch_rule: Rule | None = None
        self.shape_rule: Rule | None = None
        self.expansion: Callable[..., Any] | None = None
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, attribute, getattr(forward, attribute))
        if str(forward.__module__).startswith(("portops._primitives", "portops._ops")):
            OPS[self.name] = self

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

    def __reduce__(self) -> str | tuple[Any, ...]:
        if OPS.get(self.name) is self:
            return _builtin, (self.name,)
        return by_name_or_value(self, (object.__new__, (type(self),), self.__dict__))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        trace = None if kwargs else ACTIVE.get()
        if trace is not None and (out := trace.call_quickly(self, args)) is not None:
            return out
        given = self.parameters.bind(*args, **kwargs)
        try:
            backend, values, traced = inspect_arguments(self, given)
            values = self.normalize(backend, values)
            out = self.apply(backend, values)
        except Exception as error:
            self.diagnose(given)
            if isinstance(error, _NAMED_ERRORS):
                name_op_in(error, self, given)
            raise
        if traced or isinstance(out, Box) or (self.composite and _holds_box(out)):
            return self._wrap(out, given[0], values)
        return out

    def _wrap(self, out: Any, first: Any, values: Values) -> Any:
        tracers = map_outputs(execute.wrap, out)
        view = self.view((), None, values, None) if isinstance(self.view, Rule) else self.view
        if view and isinstance(first, Tracer):
            if out is values[0]:
                return first
            if not first._immutable:  # NumPy gives no view of a scalar
                for tracer in execute.list_outputs(tracers):
                    tracer._view_of(first, self.name, values)
        return tracers

    def normalize(self, backend: Backend, values: Values) -> Values:
        """Check the parameters, once for each call, and return them as rules will see them."""
        if self.check_rule is not None:
            shown = [execute.wrap(each) if isinstance(each, Box) else each for each in values]
            self.check_rule((), backend.namespace, tuple(shown), None)
        return values

    def diagnose(self, values: Values) -> None:
        """After a failure, raise a clearer error than the library's, if there is one."""

    def apply(self, backend: Backend, values: Values) -> Any:
        """Run on checked values: boxes, plain arrays and parameters."""
        trace = execute.newest_trace(values)
        if self.composite and (trace is not None or stage() is not None):
            return execute.run_traced(backend, self.evaluate, values)
        if trace is not None:
            return trace.process(self, backend, values)
        if backend.intercept is not None:
            return backend.intercept(self, values)
        if self.fusible and (self.primitive or backend.name not in self.stand_ins):
            out = execute.try_compiled(backend, self.reapply, values, shared=False)
            if out is not NotImplemented:
                return out
        return self.run_unfused(backend, values)

    def reapply(self, xp: Namespace, *values: Any) -> Any:
        """`apply`, in the form that `execute.run` takes."""
        return map_outputs(
            execute.wrap, self.apply(xp._backend, tuple(map(execute.finish, values)))
        )

    def run_unfused(self, backend: Backend, values: Values) -> Any:
        """Run the forward, or what stands in for it, on plain arrays."""
        stand_in = self.stand_ins.get(backend.name)
        if stand_in is not None:
            return execute.run_plain(backend.eager, partial(self.compute, stand_in), values)
        if self.composite:
            return execute.run_plain(backend.namespace, self.evaluate, values)
        out = execute.run_plain(backend.eager, self.evaluate, values)
        if _holds_box(out):
            raise TypeError("the forward uses a traced value that is not one of its arguments")
        return out

    def evaluate(self, xp: Namespace, *values: Any) -> Any:
        """Run the forward, in the form that `execute.run` takes."""
        return self.compute(self.forward, xp, *values)

    def compute(self, forward: Callable[..., Any], xp: Namespace, *values: Any) -> Any:
        """Call `forward` in 32 bits or more, and round once."""
        if not self.widen:
            return self.parameters.call(forward, xp, values)
        values, narrow = promote(xp, self, values)
        out = self.parameters.call(forward, xp, values)
        return out if narrow is None else map_outputs(partial(_round, xp, narrow), out)

    def runner(self, backend: Backend, *, promoted: bool) -> Callable[..., Any]:
        """Return ``function(*values)``, which runs unfused at the least cost.

        With `promoted`, its floating arrays will have one precision of 32 bits or more.
        """
        forward = self.stand_ins.get(backend.name, self.forward)
        if self.parameters.keywords or (self.widen and (self.lift_scalars or not promoted)):
            return partial(self.compute, forward, backend.eager)
        return _given_xp(forward, backend.eager)

    def shortcut(self, backend: Backend) -> Callable[..., Any]:
        """Return what to call for this op from inside another, on plain arrays."""
        private = self.name.startswith("_") and not (self.widen or self.composite)
        if not (self.primitive or private):
            return self
        return _given_xp(self.stand_ins.get(backend.name, self.forward), backend.eager)

    def vjp(self, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Callable[[Any], tuple[Any, ...]]]:
        """Return the result and its pullback.

        ``pullback(g)`` has one entry for each positional argument: None for one that is not
        a floating-point array. It holds the arrays it needs by reference, so overwriting one
        of them changes what it returns.
        """
        return hooks.op_vjp(self, args, kwargs)

    def jvp(self, primals: Any, tangents: Any, /, **params: Any) -> tuple[R, R]:
        """Return the result and its tangent. A tangent of None holds its argument still."""
        return hooks.op_jvp(self, primals, tangents, params)

    def defvjp(self, *names: str) -> Callable[[F], F]:
        """Declare ``rule(g, ...)``, which gives the cotangent of the named arguments.

        Write the plain transpose of the JVP: portops undoes broadcasting, casts and conjugates.
        """
        return partial(self.derivatives.add, self.derivatives.vjps, names)

    def defjvp(self, *names: str) -> Callable[[F], F]:
        """Declare ``rule(t, ...)``, which gives the named argument's share of the tangent."""
        return partial(self.derivatives.add, self.derivatives.jvps, names)

    def defconstant(self, *names: str) -> None:
        """Declare that the derivative in the named arguments is zero wherever it exists."""
        self.derivatives.constant.update(self.derivatives.declare(names))

    def defcheck(self, rule: F) -> F:
        """Declare ``rule(...)``, which raises for bad parameters and reads no array data."""
        self.check_rule = Rule(rule, self.parameters, 0)
        return rule

    def defbatch(self, rule: F) -> F:
        """Declare how `vmap` runs a primitive: ``rule(size, ...)``.

        Each array comes with a new first axis, of length `size` if it is mapped and 1 if not.
        Each result must have one of length `size`.
        """
        self.batch_rule = Rule(rule, self.parameters, 1)
        return rule

    def defshape(self, rule: F) -> F:
        """Declare ``rule(...)``, which gives `fuse` a primitive's ``(shape, dtype)``.

        For several results, return a list of such pairs. Without this rule, `fuse` runs the
        primitive once on NumPy arrays of zeros.
        """
        self.shape_rule = Rule(rule, self.parameters, 0)
        return rule

    def defexpansion(self, forward: F) -> F:
        """Declare a forward in other ops, which kernels use for an elementwise primitive.

        It is called like the forward, on real floating-point arrays of one dtype.
        """
        self.expansion = forward
        return forward

    def register(self, *backends: str) -> Callable[[F], F]:
        """Let a function stand in for the forward on the named back ends, such as "cupy".

        It takes the op's arguments, and `xp` first if its first parameter has that name.
        """

        def add(function: F) -> F:
            takes_xp = parameter_names(function)[:1] == ("xp",)
            stand_in = function if takes_xp else partial(_without_xp, function)
            self.stand_ins.update(dict.fromkeys(backends, stand_in))
            return function

        return add


def _without_xp(function: Callable[..., Any], xp: Namespace, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _given_xp(forward: Callable[..., Any], xp: Namespace) -> Callable[..., Any]:
    ignores_xp = isinstance(forward, partial) and forward.func is _without_xp
    return forward.args[0] if ignores_xp else partial(forward, xp)  # type: ignore[attr-defined]


def _round(xp: Namespace, narrow: Any, result: Any) -> Any:
    wide = hasattr(result, "dtype") and xp._info(result.dtype).name == "float32"
    return xp.astype(result, narrow) if wide else result


def _holds_box(out: Any) -> bool:
    if isinstance(out, (tuple, list)):
        return any(isinstance(each, Box) for each in out)
    return isinstance(out, Box)


def _builtin(name: str) -> Op[..., Any]:
    load_extension(name.partition(".")[0])
    return OPS[name]
