"""Write LLVM IR as text, already in SSA form, so that no optimisation pass has to run."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

_FLOATS = {"half": "f16", "float": "f32", "double": "f64"}


class Processor(NamedTuple):
    """What code is generated for."""

    triple: str
    name: str
    features: str
    llvm: int  # the major version

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        """Whether it can multiply and add with one rounding."""
        return not self.is_x86 or self.has("fma")


class Type(NamedTuple):
    element: str
    lanes: int = 0  # 0 for a scalar

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def bits(self) -> int:
        return 64 if self.element == "ptr" else int(_FLOATS.get(self.element, self.element)[1:])

    @property
    def suffix(self) -> str:
        """How this type is spelt in an intrinsic's name."""
        element = "p0" if self.element == "ptr" else _FLOATS.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


VOID, I1, I32, I64, PTR = (Type(name) for name in ("void", "i1", "i32", "i64", "ptr"))


def _binary(
    integer: str, floating: str = "", *, swap: bool = False
) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        return left.binary(floating if self.type.is_float else integer, right)

    return method


def _ordering(name: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.compare(("o" if self.type.is_float else "s") + name, other)


class Value:
    """A register or a constant. Its operators write instructions; integers count as signed."""

    __slots__ = ("code", "name", "scalar", "type")

    def __init__(self, code: Function, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name
        #: What each lane holds, if it was made by `splat`.
        self.scalar: Value | None = None

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Value:
        """Return a number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def binary(self, opcode: str, other: Any) -> Value:
        return self.code.emit(self.type, f"{opcode} {self}, {self.like(other).name}")

    def compare(self, predicate: str, other: Any) -> Value:
        opcode = "fcmp" if self.type.is_float else "icmp"
        return self.code.emit(
            self.type.of("i1"), f"{opcode} {predicate} {self}, {self.like(other).name}"
        )

    def equals(self, other: Any) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def is_nan(self) -> Value:
        return self.compare("uno", self)

    def select(self, if_true: Any, if_false: Any) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        return self.code.emit(
            model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        )

    def at_least(self, bound: Any) -> Value:
        """Return the larger; a NaN here stays, and a NaN bound is ignored."""
        return (self.like(bound) > self).select(bound, self)

    def at_most(self, bound: Any) -> Value:
        return (self.like(bound) < self).select(bound, self)

    def convert(self, opcode: str, to: str | Type) -> Value:
        wanted = self.type.of(to) if isinstance(to, str) else to
        return (
            self if wanted == self.type else self.code.emit(wanted, f"{opcode} {self} to {wanted}")
        )

    def intrinsic(self, name: str, *others: Any) -> Value:
        arguments = [self, *map(self.like, others)]
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", arguments)

    def muladd(self, factor: Any, term: Any) -> Value:
        """Return ``self * factor + term``, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        mask = self.code.vector("i32", picks)
        second = other or f"{self.type} undef"
        return self.code.emit(
            Type(self.type.element, len(picks)), f"shufflevector {self}, {second}, {mask}"
        )

    def splat(self, lanes: int) -> Value:
        """Return a scalar in so many lanes, and a vector as it is."""
        if self.type.lanes:
            return self
        kind = Type(self.type.element, lanes)
        first = self.code.emit(kind, f"insertelement {kind} undef, {self}, i32 0")
        (result := first.shuffle([0] * lanes)).scalar = self
        return result

    def lane(self, at: int) -> Value:
        if self.scalar or not self.type.lanes:
            return self.scalar or self
        return self.code.emit(Type(self.type.element), f"extractelement {self}, i32 {at}")

    def any_lane(self) -> Value:
        """Tell whether any lane is true. Their number is a power of two."""
        if not self.type.lanes:
            return self
        if self.type.lanes > 8 and not self.code.processor.has("avx512f"):  # spares packing them
            return (operator.or_(*self.convert("sext", "i32").halves()) < 0).any_lane()
        return self.convert("bitcast", Type(f"i{self.type.lanes}")).compare("ne", 0)

    def halves(self) -> tuple[Value, Value]:
        lanes = self.type.lanes
        return self.shuffle(range(lanes // 2)), self.shuffle(range(lanes // 2, lanes))

    def offset(self, count: Value | int) -> Value:
        """Return this pointer moved by `count` bytes; a vector of counts gives one of pointers."""
        count = count if isinstance(count, Value) else self.code.constant(I64, count)
        return self.code.emit(count.type.of("ptr"), f"getelementptr i8, {self}, {count}")

    def load(self, type: Type) -> Value:
        return self.code.emit(type, f"load {type}, {self}, align 1")

    def prefetch(self, cache: int = 2) -> None:
        """Ask for the line at this address, in the cache of this level. Any address is safe."""
        hints = [self.code.constant(I32, each) for each in (0, 4 - cache, 1)]  # to read, as data
        self.code.call(VOID, "llvm.prefetch.p0", [self, *hints])

    def store(self, value: Value) -> None:
        self.code.write(f"store {value}, {self}, align 1")

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", swap=True)
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_ordering, ("lt", "le", "gt", "ge"))


class Loop:
    """A counted loop. Assign to `carried` inside it; after it, that holds the final values."""

    def __init__(self, index: Value, carried: list[Value]) -> None:
        self.index, self.carried = index, carried


class Function:
    """One function's text, and the declarations that it needs."""

    def __init__(self, processor: Processor, result: Type, parameters: Sequence[Type]) -> None:
        self.processor, self._result = processor, result
        self.arguments = [Value(self, kind, f"%arg{at}") for at, kind in enumerate(parameters)]
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "entry"

    def definition(self, name: str) -> str:
        """Return the finished text."""
        header = f"define {self._result} @{name}({', '.join(map(str, self.arguments))})"
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        return "\n".join([f"{header} {attributes} {{", *self._lines, "}\n"])

    @property
    def length(self) -> int:
        """About how many instructions have been written."""
        return len(self._lines)

    def write(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, type: Type, text: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {text}")
        return Value(self, type, name)

    def constant(self, type: Type, number: Any) -> Value:
        if type.is_float:
            with np.errstate(over="ignore"):
                exact = float(np.float32(number)) if type.element == "float" else float(number)
            text = "0x" + struct.pack(">d", exact).hex().upper()
        elif type.element == "ptr":
            text = f"inttoptr (i64 {number} to ptr)"
        else:
            half = 2 ** (type.bits - 1)
            text = (
                str(bool(number)).lower()
                if half == 1
                else str((int(number) + half) % (2 * half) - half)
            )
        if type.lanes:
            one = f"{type.element} {text}"
            text = (
                f"splat ({one})"
                if self.processor.llvm >= 19
                else f"<{', '.join([one] * type.lanes)}>"
            )
        return Value(self, type, text)

    def vector(self, element: str, numbers: Sequence[int]) -> Value:
        """Return a constant vector of integers."""
        listed = f"<{', '.join([f'{element} {number}' for number in numbers])}>"
        return Value(
            self, Type(element, len(numbers)), listed if any(numbers) else "zeroinitializer"
        )

    def call(self, result: Type, callee: str | Value, arguments: Sequence[Value]) -> Value:
        """Call a function by its address, by the name of an intrinsic, or as "@name"."""
        if isinstance(callee, str) and not callee.startswith("@"):
            types = ", ".join([str(each.type) for each in arguments])
            self.declarations.add(f"declare {result} @{callee}({types})")
            callee = f"@{callee}"
        name = callee if isinstance(callee, str) else callee.name
        text = f"call {result} {name}({', '.join(map(str, arguments))})"
        if result is not VOID:
            return self.emit(result, text)
        self.write(text)
        return Value(self, VOID, "")

    def label(self, purpose: str) -> str:
        """Return a fresh name for a block."""
        return f"{purpose}{len(self._lines)}"

    def begin(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def jump(self, block: str) -> None:
        self.write(f"br label %{block}")

    def branch(self, condition: Value, usual: str, otherwise: str, *, evenly: bool = False) -> None:
        self.write(
            f"br {condition}, label %{usual}, label %{otherwise}" + ", !prof !0" * (not evenly)
        )

    @contextmanager
    def only_if(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        inside, after = self.label("if"), self.label("endif")
        self.branch(*((condition ^ 1, after, inside) if rare else (condition, inside, after)))
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    def leave(self, result: Value | None = None) -> None:
        """Return early."""
        self.write(f"ret {result or 'void'}")
        self.begin(self.label("unreached"))

    def choose(
        self,
        condition: Value,
        usual: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
        *,
        evenly: bool = False,
    ) -> list[Value]:
        """Run one of two pieces of code, mostly the first unless `evenly`. Return its values."""
        *arms, after = map(self.label, ("then", "else", "join"))
        self.branch(condition, *arms, evenly=evenly)
        results, ends = [], []
        for block, arm in zip(arms, (usual, otherwise), strict=True):
            self.begin(block)
            results.append(arm() or ())
            ends.append(self._block)
            self.jump(after)
        self.begin(after)
        return [
            self.emit(a.type, f"phi {a.type} [{a.name}, %{ends[0]}], [{b.name}, %{ends[1]}]")
            for a, b in zip(*results, strict=True)
        ]

    @contextmanager
    def loop(
        self,
        start: Value | int,
        stop: Value,
        step: int = 1,
        carried: Sequence[Value] = (),
        going: Callable[[list[Value]], Value] | None = None,
    ) -> Iterator[Loop]:
        """Write ``for index in range(start, stop, step)``, or else ``while going(carried)``."""
        head, body, after = map(self.label, ("for", "do", "done"))
        before, initial = self._block, [stop.like(start), *carried]
        self.jump(head)
        self.begin(head)
        first_line = len(self._lines)
        phis = [self.emit(x.type, f"phi {x.type} [{x.name}, %{before}]") for x in initial]
        self.branch(going(phis[1:]) if going else phis[0] < stop, body, after)
        self.begin(body)
        loop = Loop(phis[0], phis[1:])
        yield loop
        for line, value in enumerate([phis[0] + step, *loop.carried], first_line):
            self._lines[line] += f", [{value.name}, %{self._block}]"
        self.jump(head)
        self.begin(after)
        loop.carried = phis[1:]


def module_text(functions: dict[str, Function]) -> str:
    """Return a module that defines each function under its key."""
    declarations = sorted({text for each in functions.values() for text in each.declarations})
    definitions = [each.definition(name) for name, each in functions.items()]
    return "\n".join([*definitions, *declarations, '!0 = !{!"branch_weights", i32 60, i32 1}\n'])
