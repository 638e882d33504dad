"""The names that a function's code reads and writes, found from its bytecode."""

from __future__ import annotations

import dis
import itertools
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_READS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_REBINDS = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR")
_WRITES_ITEM = ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
#: The methods and keywords that change a container or an array in place.
_MUTATORS = {"add", "append", "clear", "copyto", "discard", "extend", "fill", "insert", "out"}
_MUTATORS |= {"inplace", "pop", "popleft", "put", "remove", "setattr", "setdefault", "update"}


class Mentions(NamedTuple):
    """What some code names, the functions defined inside it included."""

    globals: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()  # of enclosing functions
    imports: frozenset[str] = frozenset()
    #: The names of any of those kinds that it appends to. That alone does not count as reading.
    appended: frozenset[str] = frozenset()
    #: The globals, attributes and enclosing functions' variables that it assigns to.
    assigned: frozenset[str] = frozenset()
    #: Whether it may change some object in place, if only one of its own.
    mutates: bool = False


def _is_mutator(name: str) -> bool:
    is_torchs = name.endswith("_") and not name.endswith("__")
    return is_torchs or name in _MUTATORS or name.startswith(("__i", "__set", "iadd", "setitem"))


def _is_append(owner: dis.Instruction, method: dis.Instruction) -> bool:
    is_named = owner.opname in (*_READS_GLOBAL, *_READS_ATTRIBUTE, "LOAD_DEREF")
    return is_named and method.opname in _READS_ATTRIBUTE and method.argval == "append"


@lru_cache(maxsize=4096)
def mentions_in(code: CodeType) -> Mentions:
    """Return what `code` names."""
    every = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    appends = [pair for pair in itertools.pairwise(every) if _is_append(*pair)]
    in_appends = {step.offset for pair in appends for step in pair}
    steps = [step for step in every if step.offset not in in_appends]

    def named_by(*kinds: str) -> frozenset[str]:
        return frozenset([step.argval for step in steps if step.opname in kinds])

    texts = {x for x in code.co_consts if type(x) is str}  # as `attrgetter` takes them
    keywords = {x for each in code.co_consts if type(each) is tuple for x in each if type(x) is str}
    in_place = any(step.opname == "BINARY_OP" and step.argrepr.endswith("=") for step in steps)
    in_place |= any(map(_is_mutator, named_by(*_READS_GLOBAL, *_READS_ATTRIBUTE) | keywords))
    own = Mentions(
        named_by(*_READS_GLOBAL),
        named_by(*_READS_ATTRIBUTE) | texts,
        named_by("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"),
        named_by("IMPORT_NAME"),
        frozenset([owner.argval for owner, _ in appends]),
        named_by(*_REBINDS) | named_by("STORE_DEREF").intersection(code.co_freevars),
        in_place or bool(named_by(*_WRITES_ITEM)),
    )
    for each in code.co_consts:
        if type(each) is CodeType:
            own = Mentions(*[a | b for a, b in zip(own, mentions_in(each), strict=True)])  # type: ignore[operator]
    return own
