"""Make `torch.compile` take a call of an op as one step of its graph.

Its first stage, Dynamo, interprets Python bytecode, and cannot follow ours. The next stage runs
each step on symbolic tensors, where the bridge works as it does on real ones. Dynamo may be the
first to show portops a tensor, so the marks that it looks for are set without importing PyTorch.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from portops._core.backend import _BY_NAME, _classify, backend_named, namespace
from portops._core.hooks import hooks
from portops._core.namespace import load_every_member, load_member
from portops._core.op import Op
from portops._core.shelter import AFTER_IMPORT
from portops._core.tree import tree_map
from portops._core.walk import reachable

#: Ops by their `id`, since a graph can hold numbers but not ops.
_BY_ID: weakref.WeakValueDictionary[int, Op[..., Any]] = weakref.WeakValueDictionary()


def _concrete(value: Any) -> Any:
    """Replace a symbolic size or number by its value. PyTorch compiles again when it changes."""
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor) and any(type(size) is not int for size in value.shape):
        return value.expand([int(size) for size in value.shape])
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if kind is None else kind(value)


def _step(op_id: int, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map(_concrete, (args, kwargs))
    return _BY_ID[op_id](*args, **kwargs)


# Dynamo really runs these two, and takes their results as constants.
def _attach() -> bool:
    load_every_member()  # Dynamo can neither follow an import nor see `OPS` grow
    return backend_named("torch") is not None


def _admit(op: Op[..., Any]) -> bool:
    """Tell whether `op` may go in a graph, and get ready for that."""
    _attach()
    sys.modules["torch"].compiler.allow_in_graph(_step)
    _BY_ID[id(op)] = op
    # A graph would repeat one draw, and would not see `config.train` change.
    return not {"rng", "train"} & set(op.parameters.names)


# Dynamo reads these in the place of `Op.__call__`, `namespace`, `_classify` and `load_member`.
def _read_call(op: Op[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import torch  # noqa: PLC0415

    given = (*args, *kwargs.values())
    on_numpy = any(isinstance(each, np.ndarray) for each in given)
    if _admit(op) and not on_numpy:
        return _step(id(op), *args, **kwargs)
    return torch.compiler.disable(_call)(op, args, kwargs)


def _read_namespace(*arrays: Any) -> Any:
    import torch  # noqa: PLC0415

    _attach()
    if arrays and all(isinstance(each, torch.Tensor) for each in arrays):
        return _BY_NAME["torch"].namespace
    return torch.compiler.disable(_call)(namespace, arrays, {})


def _read_classify(value: Any) -> Any:
    import torch  # noqa: PLC0415

    _attach()
    if isinstance(value, torch.Tensor):
        return _BY_NAME["torch"]
    return torch.compiler.disable(_call)(_classify, (value,), {})


def _read_load_member(name: str) -> None:
    _attach()


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def set_marks() -> None:
    """Leave on our functions the attributes that Dynamo looks for."""
    for function in (_attach, _admit):
        vars(function)["_dynamo_marked_constant"] = True
    vars(namespace)["_torchdynamo_inline"] = _read_namespace
    vars(_classify)["_torchdynamo_inline"] = _read_classify
    vars(load_member)["_torchdynamo_inline"] = _read_load_member
    vars(Op.__call__)["_torchdynamo_inline"] = _read_call


def _code_in(owner: Any) -> Iterator[CodeType]:
    if isinstance(owner, CodeType):
        yield owner
        members = owner.co_consts
    elif isinstance(owner, (FunctionType, type)) and owner.__module__.startswith("portops."):
        members = (*vars(owner).values(),) if isinstance(owner, type) else (owner.__code__,)
    else:
        return
    for member in members:
        if not isinstance(member, type):
            yield from _code_in(member)


def keep_out(frames: Any) -> None:
    """After a break in its graph, have Dynamo leave alone our functions and all that they call."""
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    hooks.see_code = lambda code: frames.set_code_exec_strategy(code, skip)
    for kind in reachable([Op], type.__subclasses__):  # each op in use has a `__call__` of its own
        hooks.see_code(kind.__call__.__code__)
    sizes: dict[str, int] = {}  # a module may be seen while it is still being imported

    def see_new_modules() -> None:
        for name, module in list(sys.modules.items()):
            if name.startswith("portops.") and not name.startswith("portops.testing"):
                members = [] if sizes.get(name) == len(vars(module)) else [*vars(module).values()]
                sizes[name] = len(vars(module))
                for member in members:
                    if getattr(member, "__module__", None) == name:
                        for code in _code_in(member):
                            frames.set_code_exec_strategy(code, skip)

    see_new_modules()
    AFTER_IMPORT.append(see_new_modules)
