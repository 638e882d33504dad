"""The names that a function's code reads and writes, found from its bytecode."""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any

#: A letter for each kind of instruction, so that a run of them can be matched as text.
_LETTERS = {
    opname: letter
    for letter, opnames in {
        "g": "LOAD_GLOBAL LOAD_NAME",
        "v": "LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
        "l": "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW",
        "a": "LOAD_ATTR LOAD_METHOD",
        "o": "LOAD_SUPER_ATTR IMPORT_FROM",  # an attribute of something other than the last value
        "c": "LOAD_CONST LOAD_SMALL_INT",
        "i": "BINARY_SUBSCR",
        "b": "BINARY_OP",
        "=": "COMPARE_OP",
        "k": "CALL",
        "d": "COPY",
        "G": "STORE_GLOBAL DELETE_GLOBAL",
        "V": "STORE_DEREF",
        "A": "STORE_ATTR DELETE_ATTR",
        "I": "STORE_SUBSCR DELETE_SUBSCR",
    }.items()
    for opname in opnames.split()
}
_SKIPPED = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")
APPENDS = frozenset({"append", "extend"})
#: The methods and keywords that change a container or an array in place.
_MUTATORS = {"add", "clear", "copyto", "discard", "fill", "insert", "out", *APPENDS}
_MUTATORS |= {"inplace", "pop", "popleft", "put", "remove", "setattr", "setdefault", "update"}
#: The functions and methods that turn an array's contents into a number.
_SUMMARIES = {"all", "any", "argmax", "argmin", "bool", "count_nonzero", "float", "int", "item"}
_SUMMARIES |= {"max", "mean", "median", "min", "norm", "prod", "std", "sum", "tolist", "var"}


@dataclass
class Mentions:
    """What some code names, the functions defined inside it included.

    Where any kind of name will do, an item with a constant key is named as ``['key']``.
    """

    globals: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # of enclosing functions
    attributes: set[str] = field(default_factory=set)
    #: Each global or variable whose attributes it reads on the spot, followed by their names.
    chains: set[tuple[str, ...]] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    #: The names that it reads at a constant key, with that key; and those read in any other way.
    items: set[tuple[str, Any]] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    #: The names that it appends to, or adds to. That alone does not count as reading.
    appended: set[str] = field(default_factory=set)
    counted: set[str] = field(default_factory=set)
    #: The names that it computes with on the spot, as in ``mask.sum()``; and those that it indexes.
    computed: set[str] = field(default_factory=set)
    indexed: set[str] = field(default_factory=set)
    #: The globals, attributes and enclosing functions' variables that it assigns to.
    assigned: set[str] = field(default_factory=set)
    #: Whether it may change some object in place, if only one of its own.
    mutates: bool = False

    def include(self, other: Mentions) -> None:
        """Add what other code names."""
        for name, theirs in vars(other).items():
            vars(self)[name] |= theirs


def is_mutator(name: str) -> bool:
    """Tell whether a method or a keyword of this name changes something in place."""
    is_torchs = name.endswith("_") and not name.endswith("__")
    return is_torchs or name in _MUTATORS or name.startswith(("__i", "__set", "iadd", "setitem"))


def _letter(step: dis.Instruction) -> str:
    letter = "i" if step.argrepr == "[]" else _LETTERS.get(step.opname, ".")
    return "o" if letter == "a" and step.is_jump_target else letter


class _Reader:
    """Sorts each name that one code object loads by what the next instructions do with it."""

    def __init__(self, code: CodeType) -> None:
        self.steps = [x for x in dis.get_instructions(code) if x.opname not in _SKIPPED]
        self.text = "".join(map(_letter, self.steps))
        self.args = [step.argval for step in self.steps]
        self.found = Mentions()
        #: The loads that are only there to add to a counter or a log.
        self.idle: set[int] = set()
        for at, letter in enumerate(self.text):
            if letter in "gvao":
                self._note_use(at, self.args[at])
            elif self.text[at - 1 : at + 1] == "ci":
                self._note_use(at, f"[{self.args[at - 1]!r}]")

    def named_by(self, letters: str) -> set[Any]:
        """Return the arguments of the instructions with these letters, less the `idle` ones."""
        places = [at for at, letter in enumerate(self.text) if letter in letters]
        return {self.args[at] for at in places if at not in self.idle}

    def _is_counter(self, at: int) -> bool:
        """Tell whether the load is that of ``n += 1``, ``a.n += 1`` or ``a.n = a.n + 1``."""
        text, args = self.text, self.args
        if re.match("g[cgvl]bG|v[cgvl]bV", text[at : at + 4]):
            return args[at] == args[at + 3]
        if re.match(r"([gvl])a[cgvl]b\1A", text[at - 1 : at + 5]):
            return args[at - 1 : at + 1] == args[at + 3 : at + 5]
        return text[at - 1 : at + 1] == "da"

    def _note_use(self, at: int, name: str) -> None:
        found, rest, args = self.found, self.text[at + 1 : at + 9], self.args[at + 1 : at + 9]
        if rest.startswith("a") and args[0] in APPENDS:
            found.appended.add(name)
            self.idle |= {at, at + 1}
        elif self._is_counter(at):
            found.counted.add(name)
            self.idle.add(at)
        elif rest.startswith("ci") and type(args[0]) in (int, str):
            found.items.add((name, args[0]))
        elif not re.match("[cgvl]a*(dd|I)", rest):  # as `name[key] += 1` and `name[key] = 1` are
            found.whole.add(name)
        if re.match("[cgvl]i", rest):
            is_element = rest[0] == "c" and type(args[0]) is tuple and Ellipsis not in args[0]
            if type(args[0]) is not slice:
                (found.computed if is_element else found.indexed).add(name)
        elif re.match("c[b=]", rest) or self._summarizer(at) in _SUMMARIES:
            found.computed.add(name)

    def _summarizer(self, at: int) -> str | None:
        """Return the method that is called on a load, or the function that is given only that."""
        if self.text[at + 1] == "a":
            return self.args[at + 1]
        call = re.search("[ga](?=[gvl]a*k$)", self.text[max(at - 4, 0) : at + 2])
        return self.args[max(at - 4, 0) + call.start()] if call else None

    def chains(self) -> Iterator[range]:
        """Yield the runs that load a global or a variable, and then attributes of it."""
        for run in re.finditer("[gv]a+", self.text):
            yield range(*run.span())


@lru_cache(maxsize=4096)
def mentions_in(code: CodeType) -> Mentions:
    """Return what `code` names. The result is shared, so it must not be changed."""
    reader = _Reader(code)
    found, steps, args = reader.found, reader.steps, reader.args
    texts = {x for x in code.co_consts if type(x) is str}  # as `attrgetter` takes them
    keywords = {x for each in code.co_consts if type(each) is tuple for x in each if type(x) is str}
    found.globals, found.variables = reader.named_by("g"), reader.named_by("v")
    found.assigned = reader.named_by("GA") | reader.named_by("V").intersection(code.co_freevars)
    found.mutates = "I" in reader.text or any(map(is_mutator, reader.named_by("gao") | keywords))
    for run in list(reader.chains()):
        found.chains.add((args[run[0]], *[args[at] for at in run[1:] if at not in reader.idle]))
        reader.idle.update(run[1:])
    found.attributes = reader.named_by("ao") | texts
    found.whole |= texts
    for at, step in enumerate(steps):
        found.mutates |= step.opname == "STORE_SLICE"
        found.mutates |= step.opname == "BINARY_OP" and step.argrepr.endswith("=")
        if step.opname == "IMPORT_NAME":
            found.imports.add("." * args[at - 2] + step.argval)
        elif step.opname == "MATCH_CLASS":
            found.attributes.add("__dict__")
        elif step.opname == "COMPARE_OP" and reader.text[at - 1] in "gv":
            found.chains.add((args[at - 1], "__eq__"))
    for each in code.co_consts:
        if type(each) is CodeType:
            found.include(mentions_in(each))
    return found
