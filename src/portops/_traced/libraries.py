"""Whose code an object is, and what may be assumed of the libraries whose code is not searched."""

from __future__ import annotations

import sys
from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

from portops._traced.places import attributes_of, is_a, peek

#: Packages whose functions give the same result for the same arguments, and have no other effect.
PURE = {"portops", "numpy", "scipy", "math", "cmath", "operator", "_operator", "builtins"}
PURE |= {"functools", "_functools", "itertools", "typing", "fractions", "numbers", "abc", "enum"}
#: Those of the standard library that at least give a function no values from outside.
HARMLESS = {"collections", "contextlib", "copy", "dataclasses", "logging", "reprlib", "warnings"}
#: The packages whose code is not searched.
LIBRARIES = PURE | sys.stdlib_module_names | {"torch", "jax", "jaxlib", "dask"}
#: Modules whose functions give another result each time.
UNPREDICTABLE = ("numpy.random.", "random.", "_random.", "secrets.", "time.", "datetime.")


def module_of(value: Any) -> str:
    """Return the name of the module whose code `value` is, or "" if that has none."""
    if is_a(value, ModuleType):
        return str(attributes_of(value).get("__name__", ""))
    if type(value) is FunctionType:  # its `__module__` may be that of a function that it wraps
        return str(value.__globals__.get("__name__", ""))
    if type(value).__name__ == "cython_function_or_method":
        return str(value.__module__)
    if is_a(value, (BuiltinFunctionType, MethodWrapperType)) and value.__self__ is not None:
        if is_a(value.__self__, ModuleType):
            return str(value.__module__ or "builtins")
        value = value.__self__
    kind = value if is_a(value, type) else type(value)
    module = str(peek(kind, "__module__"))
    # A class made by `exec` claims to be built in.
    return "" if module == "builtins" and "__module__" in attributes_of(kind) else module


def package_of(value: Any) -> str:
    """Return the first part of `module_of`."""
    return module_of(value).partition(".")[0]


def is_numpy(value: Any) -> bool:
    """Tell whether `value` is the module `numpy`, or the one that stands in for it."""
    return is_a(value, ModuleType) and module_of(value) in ("numpy", "portops.numpy")


def may_draw(module: str) -> bool:
    """Tell whether a module's functions, though pure otherwise, may use the global generators."""
    is_scipy = module.partition(".")[0] == "scipy"
    return is_scipy and not module.startswith(("scipy.special", "scipy.linalg"))


def has_library_methods(instance: Any) -> bool:
    """Tell whether code that is not searched reads an object's attributes, as a UserDict's does."""
    modules = [module_of(kind) for kind in type(instance).__mro__]
    return any(x == "collections" or x.startswith(("numpy.", "scipy.")) for x in modules)
