"""Nested containers of arrays, as transforms, loops and ops take them.

Tuples, lists, dicts, their subclasses and dataclasses are containers, and so is any class given to
`register`. None is an empty place. Anything else is a leaf.
"""

from portops._ops.trees import flatten, leaves, map, ravel, register, static, unflatten

__all__ = ["flatten", "leaves", "map", "ravel", "register", "static", "unflatten"]
