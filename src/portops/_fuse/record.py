"""The trace that records a function as a graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from portops._core import execute
from portops._core.backend import Backend, backend_named, backend_of, is_scalar
from portops._core.dtypes import Array, Device, DType, Shape
from portops._core.kinds import Elementwise, Reduction
from portops._core.namespace import OPS
from portops._core.op import Op
from portops._core.shapes import broadcast_shapes
from portops._core.signature import Values
from portops._core.trace import Box, Trace, suspended
from portops._core.tracer import Tracer, unwrap
from portops._fuse.cache import exact_key
from portops._fuse.graph import FLOAT32, Call, Graph, Kind, Node, is_half, is_host
from portops._fuse.kernel import Target
from portops._fuse.lower import as_operand, lower
from portops._fuse.program import Program


class Staged(Box):
    """An array that will exist when the program runs."""

    __slots__ = ("node",)
    trace: GraphTrace

    def __init__(self, trace: GraphTrace, node: Node, value: Any = None) -> None:
        self.trace, self.backend, self.node, self.value = trace, trace.backend, node, value

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def device(self) -> Device:
        return self.trace.device

    def reveal(self, use: str, *, smooth: bool) -> Array:
        if self.node.varies:
            raise TypeError(
                f"{use} needs an array's value, which is not known while fuse traces the "
                "function; choose with xp.where instead of branching, use the functions of "
                "portops.namespace(x), or do this outside the fused function"
            )
        with suspended():
            program = Program(self.trace.graph, self.trace.target, self.backend, [self.node])
            return (program.run(()) or ())[0]


class StagedFloat(Staged):
    """A Python float that may change between calls. `value` is what it is in this one."""

    __slots__ = ()
    _weak = True

    def as_tracer(self) -> Tracer:
        return FloatTracer(self, self.backend)

    def reveal(self, use: str, *, smooth: bool) -> Array:
        self.trace.observe(float.hex, self)
        return self.value


def _float_operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    function, inherited = getattr(operator, name), getattr(Tracer, f"__{'r' * reflected}{name}__")

    def method(self: FloatTracer, *others: Any) -> Any:
        if not all(map(is_scalar, others)):
            return inherited(self, *others)
        if complex in map(type, others):  # no tracer stands for a Python complex, which is weak
            return function(*[float(self), *others][:: -1 if reflected else 1])
        operands = [self._value, *map(unwrap, others)][:: -1 if reflected else 1]
        if name in ("eq", "ne", "lt", "le", "gt", "ge"):
            return self._value.trace.observe(function, *operands)
        return self._value.trace.calculate(function, *operands).as_tracer()

    return method


class FloatTracer(Tracer):
    """Acts as a Python float. Whatever the function learns of its value is checked at each call."""

    __slots__ = ()
    _weak = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float  # so that ``isinstance(rate, float)`` takes the branch that it would unfused

    def __bool__(self) -> bool:
        return self._value.trace.observe(bool, self._value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __trunc__(self) -> int:
        return int(self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)


for _name in ("neg", "pos", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(FloatTracer, f"__{_name}__", _float_operator(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(FloatTracer, f"__{_name}__", _float_operator(_name))
    setattr(FloatTracer, f"__i{_name}__", _float_operator(_name))
    setattr(FloatTracer, f"__r{_name}__", _float_operator(_name, reflected=True))


def _with_blanks(function: Callable[..., Any], values: Values) -> Callable[..., Any]:
    """Return `function` of just the nodes among `values`, with the other values filled in."""
    blanks = [position for position, value in enumerate(values) if isinstance(value, Node)]
    if len(blanks) == len(values):
        return function
    template = [None if isinstance(value, Node) else value for value in values]

    def filled(*given: Any) -> Any:
        arguments = template.copy()
        for position, value in zip(blanks, given, strict=True):
            arguments[position] = value
        return function(*arguments)

    return filled


def _nodes(values: Values) -> tuple[Node, ...]:
    return tuple([value for value in values if isinstance(value, Node)])


class GraphTrace(Trace):
    name = "fuse"
    fixed_shapes = True

    def __init__(self, backend: Backend, target: Target, device: Device) -> None:
        self.backend, self.target, self.device = backend, target, device
        self.graph = Graph()
        #: HOST nodes, each with the value that it must have for this graph to hold.
        self.guards: list[tuple[Node, Any]] = []
        #: HOST nodes that run at every call, needed or not.
        self.effects: list[Node] = []

    def __enter__(self) -> Self:
        super().__enter__()
        self.stage = self
        return self

    def argument(self, position: int, value: Any) -> Staged:
        """Return the box for an argument: an array or a float."""
        if type(value) is float:
            return StagedFloat(
                self, self.graph.new(Kind.HOST, (), position, (), np.dtype(float)), value
            )
        where = (position, value.strides)
        return Staged(self, self.graph.new(Kind.INPUT, (), where, value.shape, value.dtype))

    def node_of(self, value: Any) -> Any:
        """Return the node for a box or a plain array, and anything else as it is."""
        if isinstance(value, Box):
            if not (isinstance(value, Staged) and value.trace is self):
                raise TypeError("the function uses a value that another transform is tracing")
            return value.node
        if (backend := backend_of(value)) is None:
            return value
        if backend is not self.backend:
            raise TypeError(f"fuse: got a {backend.name} array beside {self.backend.name} arrays")
        return self.graph.add(Kind.CAPTURED, (), value, value.shape, value.dtype, id(value))

    def calculate(self, function: Callable[..., Any], *operands: Any) -> StagedFloat:
        """Record arithmetic on Python numbers."""
        self.check_alive()
        value = function(*[each.value if isinstance(each, Box) else each for each in operands])
        values = tuple(map(self.node_of, operands))
        return StagedFloat(
            self, self.graph.host(_with_blanks(function, values), _nodes(values)), value
        )

    def observe(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Return a fact about Python numbers; a call for which it differs is traced anew."""
        fact = self.calculate(function, *operands)
        self.guards.append((fact.node, fact.value))
        return fact.value

    def host_call(self, function: Callable[..., Any], *args: Any, results: int) -> list[Staged]:
        """Record a call that returns a tuple of floats and has a side effect, such as a draw."""
        call = self.graph.host(functools.partial(function, *args), ())
        self.effects.append(call)
        nodes = [self.graph.new(Kind.RESULT, (call,), at, (), call.dtype) for at in range(results)]
        return [StagedFloat(self, node) for node in nodes]

    def process(self, op: Op[..., Any], backend: Backend, values: Values) -> Any:
        if not (op.primitive or backend.name in op.stand_ins) or (
            op.name == "_product_error" and not self.target.has_fma
        ):
            return execute.run_traced(backend, op.evaluate, values)
        nodes = tuple(map(self.node_of, values))
        if OPS.get(op.name) is op:
            node = execute.quietly(lower, self.graph, self.target, op.name, nodes)
            if node is not None:
                unchanged = op.name == "astype" and node is nodes[0] and not values[2]
                return values[0] if unchanged else Staged(self, node)
        out = self._outline(op, values)
        real = op.expansion is not None and all(
            backend.dtypes[x.dtype].kind == "real" for x in _nodes(nodes)
        )
        if real and complex not in map(type, values) and self.target.takes(out.dtype):
            return self._expand(op, nodes, out.dtype)
        return self._call(op, nodes, out)

    def _expand(self, op: Op[..., Any], nodes: Values, dtype: DType) -> Any:
        assert op.expansion is not None
        graph, wide = self.graph, FLOAT32 if is_half(dtype) else dtype
        operands = [graph.cast(execute.quietly(as_operand, graph, x, dtype), wide) for x in nodes]
        boxes = tuple([Staged(self, node) for node in operands])
        result = execute.run_traced(self.backend, op.expansion, boxes)
        return Staged(self, graph.cast(result.node, dtype))

    def _call(self, op: Op[..., Any], nodes: Values, out: Any) -> Any:
        """Record an op that the back end runs between kernels."""
        dtypes = {x.dtype for x in _nodes(nodes) if not is_host(x)}
        promoted = len(dtypes) == 1 and not is_half(*dtypes)
        runner = op.runner(self.backend, promoted=promoted)
        function = Call(op.name, _with_blanks(runner, nodes), bool(op.view))
        try:
            identity: Any = (op, *[None if isinstance(x, Node) else exact_key(x) for x in nodes])
            hash(identity)
        except TypeError:
            identity = (function,)
        graph, inputs = self.graph, _nodes(nodes)
        if not isinstance(out, (tuple, list)):
            return Staged(
                self, graph.add(Kind.CALL, inputs, function, out.shape, out.dtype, identity)
            )
        call = graph.add(Kind.CALL, inputs, function, (), None, identity)
        results = [
            graph.add(Kind.RESULT, (call,), at, x.shape, x.dtype) for at, x in enumerate(out)
        ]
        return execute.rebuild_outputs(out, [Staged(self, node) for node in results])

    def _outline(self, op: Op[..., Any], values: Values) -> Any:
        """Return NumPy arrays with the shapes and dtypes that the op's results will have."""
        numpy = backend_named("numpy")
        samples = tuple(map(_sample, values))
        if op.shape_rule is not None:
            outline = op.shape_rule((), numpy.eager, samples, None)
            if not isinstance(outline, list):
                return _zeros(*outline)
            return _as_annotated(op, [_zeros(*each) for each in outline])
        if not op.primitive:
            with suspended(), GraphTrace(self.backend, self.target, self.device) as scratch:
                boxes = tuple(
                    scratch.argument(0, x) if type(x) is np.ndarray else x for x in samples
                )
                out = execute.run_traced(self.backend, op.evaluate, boxes)
            return execute.map_outputs(_sample, out)
        if self.backend is not numpy:
            samples = tuple(
                None if x is self.device or type(x) is type(self.device) else x for x in samples
            )
        if isinstance(op, (Elementwise, Reduction)):  # one element is enough to tell the dtype
            shape = broadcast_shapes(*[x.shape for x in samples if type(x) is np.ndarray])
            if isinstance(op, Reduction):
                shape = op.result_shape(samples, keepdims=samples[op.keepdims_at])
            ones = tuple(
                np.ones((1,) * x.ndim, x.dtype) if type(x) is np.ndarray else x for x in samples
            )
            return execute.map_outputs(
                lambda x: _zeros(shape, x.dtype), op.run_unfused(numpy, ones)
            )
        return op.run_unfused(numpy, samples)


def _as_annotated(op: Op[..., Any], results: list[Array]) -> Any:
    """Return several results in the named tuple, if any, that the forward says it returns."""
    kind = op.forward.__annotations__.get("return")
    kind = op.forward.__globals__.get(kind) if isinstance(kind, str) else kind
    return getattr(kind, "_make", tuple)(results)


def _zeros(shape: Shape, dtype: DType) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _sample(value: Any) -> Any:
    if isinstance(value, StagedFloat):
        return 0.0 if value.value is None else value.value
    return value if backend_of(value) is None else _zeros(value.shape, value.dtype)
